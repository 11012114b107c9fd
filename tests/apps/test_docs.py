"""What ties the manual and the reference to the code. `./run docs` checks the links."""

import re
import sys

from support.programs import ROOT, call

OPTIONS = (ROOT / "include/shardkeep/options.hpp").read_text()
PACKAGE = ROOT / "src/python/shardkeep"


def test_the_code_in_the_manual_is_the_code_that_runs():
    call(sys.executable, "-B", ROOT / "docs/tools/excerpts.py")


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []


def test_the_python_reference_has_every_public_name():
    public = re.findall(r'^    "(\w+)",$', (PACKAGE / "__init__.py").read_text(), re.MULTILINE)
    listed = re.findall(
        r"::: shardkeep\.(\w+)\n", (ROOT / "docs/tools/python-reference.md").read_text()
    )
    assert sorted(listed) == sorted(public)


def as_documented(value):
    if shifted := re.fullmatch(r"std::int64_t\{(\d+)\} << 20", value):
        return f"{shifted[1]} MiB"
    if choice := re.fullmatch(r"[A-Z]\w+::(\w+)", value):
        return f'"{choice[1]}"'
    return {
        "true": "True",
        "false": "False",
        "{}": "none",
        "{SIGUSR1, SIGTERM}": "SIGUSR1 and SIGTERM",
        "std::numeric_limits<std::int64_t>::max()": "no limit",
    }.get(value, value)


def defaults_of(field):
    found = re.findall(rf"^  [^/\n]* {field}(?: = )?(.*?);", OPTIONS, re.MULTILINE)
    settings = {one.removeprefix("detail::defaults().") for one in found if "defaults()" in one}
    return found + [one for setting in settings - {field} for one in defaults_of(setting)]


def test_every_keyword_is_documented_with_the_default_of_the_core():
    source = (PACKAGE / "_options.py").read_text().partition("class WarmStart")[0]
    bindings = "".join(
        (ROOT / f"src/python/bindings/{name}.cpp").read_text()
        for name in ("keywords", "checkpointer")
    )
    keywords = re.findall(r'^    (\w+): .*\n(?:    """((?s:.*?))""")?', source, re.MULTILINE)
    assert len(keywords) > 60
    for keyword, text in keywords:
        # The field is the first that the bindings name after the keyword.
        owner = r"(?:options|transfer|log|load|s3|hooks)(?:\.\w+)*?"
        field = re.search(rf'"{keyword}"(?s:.*?){owner}\.(\w+)(?:[),;[]| =|\.emplace)', bindings)[1]
        defaults = defaults_of(field)
        assert " ".join(text.split()).partition("Default: ")[2][:-1] in [
            *map(as_documented, defaults)
        ], keyword


def test_every_call_of_a_class_with_ranks_says_whether_it_is_collective():
    calls = []
    for name in ("checkpointer", "reader", "partitions", "periodic_saver"):
        header = (ROOT / f"include/shardkeep/{name}.hpp").read_text()
        public = "".join(re.findall(r"(?ms)^ public:\n(.*?)^ (?:private|protected):", header))
        calls += re.findall(
            r"(?m)^((?:  ///.*\n)*)  (?:template.*\n  )?((?:\[\[|[a-zA-Z]).*\w\(.*)", public
        )
    for name, start in (("_checkpointer", "class Pending"), ("_reader", "class Reader")):
        source = (PACKAGE / f"{name}.py").read_text().partition(start)[2].partition("class Run")[0]
        calls += [
            (text, call)
            for call, text in re.findall(r"    def ([a-z]\w+)\((?s:.*?):\n(.*)", source)
        ]
    assert len(calls) > 60
    assert [
        call for text, call in calls if not re.search("Collective|Local|&&|= delete", text + call)
    ] == []
