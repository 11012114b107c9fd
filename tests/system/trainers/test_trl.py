"""What TRL's trainers carry from step to step comes back too."""

import datasets
import pytest
import tokenizers
import transformers
import trl
from small_trainer import make_model, outcome, train_until
from support.models import same

from shardkeep.huggingface import Checkpointing

WORDS = {f"w{number}": number for number in range(64)}
TEXTS = [f"w{number} w{number + 1} w{2 * number}" for number in range(3, 27)]
SHARED = {"max_steps": 8, "save_steps": 5, "logging_steps": 4, "learning_rate": 0.01}
SHARED |= {"per_device_train_batch_size": 4, "use_cpu": True, "bf16": False, "disable_tqdm": True}


def make_tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(WORDS, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="w1", eos_token="w2"
    )


def sft(folder):
    class Trainer(Checkpointing, trl.SFTTrainer):
        pass

    data = datasets.Dataset.from_dict({"text": TEXTS})
    arguments = trl.SFTConfig(str(folder), **SHARED)
    return Trainer(make_model(), arguments, train_dataset=data, processing_class=make_tokenizer())


def grpo(folder):
    """Each generation serves two steps, and the save lies between them."""

    class Trainer(Checkpointing, trl.GRPOTrainer):
        pass

    def reward(completions, **_):
        return [float(len(one)) for one in completions]

    data = datasets.Dataset.from_dict({"prompt": TEXTS})
    settings = {"num_generations": 2, "num_iterations": 2, "max_completion_length": 4}
    arguments = trl.GRPOConfig(str(folder), **SHARED, **settings)
    return Trainer(make_model(), reward, arguments, data, processing_class=make_tokenizer())


@pytest.mark.parametrize("make", [sft, grpo])
def test_the_weights_and_the_logs_are_those_of_an_unbroken_run(tmp_path, make):
    unbroken = make(tmp_path / "unbroken")
    unbroken.train()
    train_until(make(tmp_path), 6)
    resumed = make(tmp_path)
    resumed.train()
    assert resumed.restored.step == 5
    assert outcome(resumed)["history"] == outcome(unbroken)["history"]
    assert same(outcome(resumed)["weights"], outcome(unbroken)["weights"])
