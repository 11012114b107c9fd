import re

from support.programs import ROOT


def test_the_examples_in_the_manual_are_the_ones_that_run():
    source = (ROOT / "tests/torch/examples_test.cpp").read_text()
    examples = re.findall(r"// example: (\S+)\n(.*?)// end of example", source, re.DOTALL)
    assert len(examples) == 2
    for page, code in examples:
        assert "".join(code.split()) in "".join((ROOT / page).read_text().split())
