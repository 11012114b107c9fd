import re

from support.programs import ROOT


def test_the_quick_start_in_the_manual_is_the_one_that_runs():
    program = (ROOT / "apps/examples/quick_start.py").read_text()
    for page in ("README.md", "docs/python.md"):
        assert f"```python\n{program}```" in (ROOT / page).read_text()


def test_the_examples_in_the_manual_are_the_ones_that_run():
    source = (ROOT / "tests/torch/examples_test.cpp").read_text()
    examples = re.findall(r"// example: (\S+)\n(.*?)// end of example", source, re.DOTALL)
    assert len(examples) == 2
    for page, code in examples:
        assert "".join(code.split()) in "".join((ROOT / page).read_text().split())
