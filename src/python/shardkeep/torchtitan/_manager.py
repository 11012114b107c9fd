"""Saves a trainer's state to a run, and leaves torchtitan's formats to torchtitan's own manager."""

import dataclasses
import json
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import torch
import tyro  # type: ignore[import-not-found]
from torchtitan.components import checkpointer as titan
from torchtitan.tools import filesystem

from .. import AbsentError, Checkpointer, Info, MisuseError, Reader, Run, UnsupportedError
from .._messages import warn
from .._options import Options
from ._costs import LoggerWithCosts
from ._export import on_first_rank, require_adapter, write_last_step
from ._state import Restore, TrainerState
from ._step_folders import Saved, newer_folder_error, only_weights_error, saved_in, steps_in

RUN = "run"  # Within `checkpoint.folder`, beside torchtitan's own `step-N`.
SET_BY_CONFIG = {
    "every_steps": "interval",
    "keep_last": "keep_latest_k",
    "background_in_step": "async_mode",
    "overlap": "async_mode",
}


class CheckpointManager(titan.BaseCheckpointManager):  # type: ignore[misc]
    """Saves to the run `checkpoint.folder/run`, and resumes from it."""

    @dataclass(kw_only=True, slots=True)
    class Config(titan.CheckpointManager.Config):  # type: ignore[misc]
        """All of torchtitan's settings, and these."""

        async_mode: Literal["disabled", "async", "async_with_pinned_mem"] = "async"
        """Whether saves run in the background. With the last, so does their copy."""

        restart_data_on_resize: bool = False
        """With another data-parallel degree, read the data from its start, and do not refuse."""

        options: Annotated[dict[str, Any], tyro.conf.Suppress] = field(default_factory=dict)
        """Keywords of `shardkeep.Checkpointer`, such as `save_to` or `every_minutes`."""

    def __init__(self, config: Config, *, base_folder: str = "", **parts: Any) -> None:
        self.enable, self.save_future = config.enable, None
        self._ckpt: Checkpointer | None = None
        if not self.enable:
            return
        self._config, self._parts, self._base_folder = config, parts, base_folder
        self.folder = filesystem.join(base_folder, config.folder)
        self._run = os.path.join(self.folder, RUN)
        self._refuse_settings()
        objects = {"optimizer": parts["optimizers"], "lr_scheduler": parts["lr_schedulers"]}
        objects |= {"dataloader": parts["dataloader"], **parts["states"]}
        self._state = TrainerState(parts["model_parts"], objects)
        self._excluded = self._state.components_of(config.exclude_from_loading)
        self._to_save = self._state.to_save()
        self._folder_steps: list[int] = []  # Those of the `step-N` that were there at the start.
        self._load_steps: list[int] = []  # Each `load_step` that has had its effect on the run.
        if not (config.load_only or config.create_seed_checkpoint):
            self._ckpt = Checkpointer(self._run, **self._options())

    def _refuse_settings(self) -> None:
        config = self._config
        if filesystem.is_remote(self.folder):
            raise UnsupportedError(
                f"checkpoint.folder is {self.folder}, and a run is written to a file system; to "
                "mirror it to a bucket, give checkpoint.options save_to and load_from"
            )
        if twice := SET_BY_CONFIG.keys() & config.options:
            name = min(twice)
            raise MisuseError(
                f"checkpoint.options has {name}; set checkpoint.{SET_BY_CONFIG[name]}"
            )
        if config.last_save_in_hf:
            require_adapter(self._parts["sd_adapter"])

    def _options(self) -> Options:
        config, trainer = self._config, self._state.trainer
        costs = trainer.metrics_processor.logger = LoggerWithCosts(trainer.metrics_processor.logger)
        hooks = [costs.saves.append, *filter(None, [config.options.get("on_saved")])]
        job = json.loads(json.dumps(trainer.config.to_dict(), default=repr, skipkeys=True))
        # These have functions, whose text differs from process to process.
        del job["model_spec"]["model"], job["checkpoint"]["options"]
        options = {
            "stop_on_signal": True,
            "config": job,
            **config.options,
            "every_steps": config.interval,
            "keep_last": config.keep_latest_k or None,
            "background_in_step": config.async_mode != "disabled",
            "overlap": config.async_mode == "async_with_pinned_mem",
            "on_saved": lambda saved: [hook(saved) for hook in hooks],
        }
        return cast(Options, options)

    def _titans_own(self, **changes: object) -> titan.CheckpointManager:
        """It blocks, and removes nothing. It holds a copy of the fused weights, so is not kept."""
        kind = titan.CheckpointManager.Config
        settings = {one.name: getattr(self._config, one.name) for one in dataclasses.fields(kind)}
        config = kind(**settings | {"async_mode": "disabled", "keep_latest_k": 0} | changes)
        return config.build(
            **self._parts | {"states": dict(self._parts["states"])}, base_folder=self._base_folder
        )

    def _load(self, step: int = -1) -> bool:
        self._folder_steps = on_first_rank(lambda: steps_in(self.folder))
        self._load_steps = [step] if step != -1 else []
        with torch.no_grad():
            if not self._resume(step):
                return self._start(step)
            trainer = self._state.trainer
            # The job may have been killed between its last version and its last weights.
            if self._ckpt and trainer.step == trainer.config.training.steps:
                self._write_last_step(trainer.step, replace=False)
            return True

    def _resume(self, step: int) -> bool:
        """Whether the run has saved anything."""
        ckpt = self._ckpt
        versions = on_first_rank(
            lambda: [one.step for one in Run(self._run).list()] if os.path.isdir(self._run) else []
        )
        info = ckpt.info() if ckpt else Reader(self._run).info() if versions else None
        if not info:
            if ckpt:
                ckpt.restore({})
            return False
        if ckpt:
            step = self._unless_done(step, info)
        if step == -1:
            self._refuse_newer_folder(info, versions)
        elif step in self._folder_steps and step not in versions:
            if ckpt:  # The next save follows the run's newest.
                ckpt.restore({name: {} for name in self._to_save}, leave_out=list(self._to_save))
            return self._load_folder(step)
        if ckpt is None:
            self._read(self._run if step == -1 else f"{self._run}@step={step}", False)
            return True
        if step != -1:
            ckpt.switch_to(f"step={step}")
        self._load_all(lambda state, names: ckpt.restore(state, leave_out=names), ckpt)
        return True

    def _unless_done(self, step: int, info: Info) -> int:
        """A requeued job has the same `load_step`, and must not go back once more."""
        done = noted(info, "load_steps", [])
        self._load_steps = sorted({*done, step} - {-1})
        if step == -1 or step not in done:
            return step
        if torch.distributed.get_rank() == 0:
            warn(
                f"the run has gone back to step {step} before, so the job goes on from step "
                f"{info.step}; `shardkeep switch {self._run}@step={step}` goes back again"
            )
        return -1

    def _refuse_newer_folder(self, info: Info, versions: list[int]) -> None:
        """torchtitan's own manager may have trained on since the run's newest save."""
        known = max(info.step, noted(info, "newest_folder", 0))
        for step in reversed(self._folder_steps):
            is_ours = step > known and step in versions and self._saved_at(step).has_only_weights
            if step > known and not is_ours:
                raise newer_folder_error(self.folder, step, info.step)

    def _saved_at(self, step: int) -> Saved:
        return saved_in(os.path.join(self.folder, f"step-{step}"))

    def _load_folder(self, step: int) -> bool:
        """One of torchtitan's own `step-N`. Step 0 is a seed, of which it takes the weights."""
        changes = self._to_resume(os.path.join(self.folder, f"step-{step}")) if step else {}
        return bool(self._titans_own(initial_load_path=None, **changes).load(step))

    def _to_resume(self, path: str) -> dict[str, object]:
        """The settings with which torchtitan's manager can take all of one of its folders."""
        config, saved, loader = self._config, saved_in(path), self._parts["dataloader"]
        if saved.has_only_weights and "train_state" not in self._excluded:
            raise only_weights_error(path)
        if saved.data_ranks is None or loader is None or "dataloader" in self._excluded:
            return {}
        if self._state.keeps_place(
            saved.data_ranks, loader.state_dict(), config.restart_data_on_resize
        ):
            return {}
        return {"exclude_from_loading": [*config.exclude_from_loading, "dataloader"]}

    def _load_all(self, restore: Restore, source: Checkpointer | Reader) -> None:
        info = source.info()
        assert info is not None
        self._state.load(restore, info, self._excluded, self._config.restart_data_on_resize)

    def _read(self, address: str, is_model_only: bool) -> None:
        reader = Reader(address, s3=self._config.options.get("load_from_s3"))
        if not reader.info():
            raise AbsentError(f"{address} has saved nothing")
        if is_model_only:
            self._state.load_weights(lambda state, _: reader.restore(state, cast=True))
        else:
            self._load_all(lambda state, names: reader.restore(state, leave_out=names), reader)

    def _start(self, step: int) -> bool:
        """From torchtitan's own `step-N` in the folder, or else from the initial checkpoint."""
        config, path = self._config, self._config.initial_load_path
        if step in self._folder_steps or (step == -1 and self._folder_steps):
            return self._load_folder(self._folder_steps[-1] if step == -1 else step)
        if not path or config.initial_load_in_hf:
            return bool(self._titans_own().load(step))
        if is_of_titan(path):
            changes = {} if config.initial_load_model_only else self._to_resume(path)
            return bool(self._titans_own(**changes).load(step))
        if not self._titans_own(initial_load_path=None).load(step):
            inner = os.path.join(path, RUN)
            self._read(inner if os.path.isdir(inner) else path, config.initial_load_model_only)
        return True

    def _save(self, curr_step: int, last_step: bool = False) -> bool:
        if self._config.create_seed_checkpoint:
            return bool(self._titans_own().save(curr_step, last_step))
        if (ckpt := self._ckpt) is None:
            return False
        extra = {
            "degrees": self._state.degrees,
            "load_steps": self._load_steps,
            "newest_folder": max(self._folder_steps, default=0),
        }
        with torch.no_grad():
            stepped = ckpt.step(self._to_save, curr_step, extra=extra)
            if last_step:
                ckpt.finish(self._to_save)
                self._write_last_step(curr_step, replace=True)
                return True
            if stepped.stop:
                self._state.trainer.close()  # torchtitan does that only after an Exception.
                sys.exit(stepped.exit_code)
            if curr_step == 1 and self._config.enable_first_step_checkpoint and not stepped.saving:
                save = ckpt.save if self._config.async_mode == "disabled" else ckpt.save_async
                save(self._to_save, curr_step, extra=extra)
                return True
        return stepped.saving

    def _write_last_step(self, step: int, *, replace: bool) -> None:
        """The weights alone, where torchtitan puts them. The run has the whole state."""
        config, folder = self._config, Path(self.folder, f"step-{step}")
        if config.last_save_model_only and (replace or not on_first_rank(folder.exists)):
            weights = self._state.weights.state_dict()
            write_last_step(self._titans_own(), weights, self._run, folder)

    def _wait_for_saving(self) -> None:
        if self._ckpt:
            self._ckpt.wait()

    def maybe_wait_for_saving(self) -> None:
        self._wait_for_saving()  # torchtitan's would only after a look at `save_future`.

    def _maybe_wait_for_staging(self) -> None:
        if self._ckpt:
            self._ckpt.fence()

    def _close(self) -> None:
        ckpt, self._ckpt = self._ckpt, None
        if ckpt:
            # torchtitan also closes while it handles one rank's error, and the others never come.
            ckpt.__exit__(*sys.exc_info())


def noted(info: Info, key: str, default: Any) -> Any:
    """By `_save`. An import has none of that."""
    return info.extra.get(key, default) if isinstance(info.extra, dict) else default


def is_of_titan(path: str) -> bool:
    is_named_so = re.search(r"/step-\d+/?$", path) and filesystem.is_remote(path)
    return bool(is_named_so) or os.path.isfile(os.path.join(path, ".metadata"))
