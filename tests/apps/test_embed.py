import re

import h5py
import networkx
import numpy as np
import pytest
from support.programs import BUILD, Job, call, cli, cli_json, mpirun, version_folder

EMBED = BUILD / "bin/shardkeep-embed"


def embed(ranks, run, epochs, *flags, **options):
    return mpirun(ranks, EMBED, "--dir", run, "--epochs", epochs, *flags, **options)


def mrr_by_epoch(output):
    return {int(n): float(x) for n, x in re.findall(r"epoch (\d+) .* MRR (\S+)", output)}


def chance(entities):
    return sum(1 / rank for rank in range(1, entities + 1)) / entities


def exported(path):
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    return {name: np.array(values, "float32") for name, *values in rows}


@pytest.mark.parametrize("place", ["memory", "disk"])
def test_it_learns_is_killed_on_four_ranks_and_finishes_on_two(tmp_path, place):
    run = tmp_path / "run"
    with Job(4, EMBED, "--dir", run, "--epochs", 10**6, "--place", place) as job:
        job.read_until("epoch 3 ")
    done = cli_json("show", run)["epoch"]
    flags = ("--place", place, "--partitions", 5, "--export", tmp_path / "out.tsv")
    scores = mrr_by_epoch(embed(2, run, done + 5, *flags).stdout)
    assert min(scores) == done + 1
    assert min(scores.values()) > 10 * chance(2000)
    cli("verify", run, "--all")
    assert cli_json("show", f"{run}@epoch_5")["epoch"] == 5
    assert not list(run.rglob("*.partition"))

    folder = version_folder(run, cli_json("show", run)["version"])
    with h5py.File(folder / "entities.entity.h5") as table, h5py.File(folder / "names.h5") as names:
        assert table["offsets"][...].tolist() == list(range(0, 2001, 400))
        assert table["state/adagrad"].shape == (2000,)
        rows = exported(tmp_path / "out.tsv")
        assert list(rows) == bytes(names["entities"][...]).decode().split()
        assert np.array_equal(list(rows.values()), table["embeddings"][...])
    with h5py.File(folder / "model.h5") as model:
        assert model["relations/3/operator/lhs/imag"].attrs["own_name"] == "lhs_operators.3.imag"


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    embed(2, tmp_path / "resumed", 1)
    embed(2, tmp_path / "resumed", 2, "--place", "disk")
    logged = embed(2, tmp_path / "unbroken", 2, "--servers", 1, "--log-transfers").stderr
    assert cli("diff", tmp_path / "resumed", tmp_path / "unbroken").stdout == "identical\n"
    assert re.search(r"rank 1 .* wrote partition \d .* 33000 bytes in \S+ s, \S+ MB/s", logged)


def test_it_learns_a_real_graph_that_then_grows(tmp_path):
    """Who meets whom in Les Miserables, from Knuth's Stanford GraphBase."""
    graph = networkx.les_miserables_graph().to_directed()
    networkx.write_edgelist(graph, tmp_path / "edges", data=False)
    flags = ("--edges", tmp_path / "edges", "--partitions", 2, "--export", tmp_path / "out.tsv")
    assert mrr_by_epoch(embed(2, tmp_path / "run", 20, *flags).stdout)[20] > 2 * chance(77)
    before = exported(tmp_path / "out.tsv")

    graph.add_edge("Valjean", "Reader")
    networkx.write_edgelist(graph, tmp_path / "edges", data=False)
    assert "--init-from" in embed(2, tmp_path / "run", 21, *flags, code=1).stderr
    embed(2, tmp_path / "grown", 0, *flags, "--init-from", tmp_path / "run")
    after = exported(tmp_path / "out.tsv")
    assert after.pop("Reader").any()
    assert np.array_equal(list(after.values()), list(before.values()))


def test_a_run_resumes_only_with_its_own_model_and_graph(tmp_path):
    rows = [f"n{i % 7}\tr{i % 2}\tn{i % 11}\n" for i in range(40)]

    def train(rows, *flags, run="run", code=1):
        (tmp_path / "edges").write_text("".join(rows))
        files = ("--dir", tmp_path / run, "--edges", tmp_path / "edges")
        return call(EMBED, *files, "--partitions", 1, *flags, code=code)

    train(rows, "--epochs", 1, code=0)
    assert "with --dim 32, and this job has --dim 8" in train(rows, "--dim", 8).stderr
    assert "--dim 32" in train(rows, "--dim", 8, "--init-from", tmp_path / "run", run="new").stderr
    assert "with --held-out 1000" in train(rows, "--held-out", 1).stderr
    assert "another graph" in train(rows[:-1]).stderr
    assert "another graph" in train(rows, "--columns", "3,2,1").stderr
    assert "another graph" in train(rows[:-1], "--pbg-edges", tmp_path).stderr
    assert "overwrite" in train(rows, "--export", tmp_path / "edges", code=2).stderr
    assert len(cli_json("ls", tmp_path / "run")) == 1
    assert train(rows[::-1], "--epochs", 2, code=0).stdout.count("epoch ") == 1


def read_edges(tmp_path, data, *flags, code=0):
    (tmp_path / "edges").write_bytes(data.encode() if isinstance(data, str) else data)
    files = ("--dir", tmp_path / "run", "--edges", tmp_path / "edges", "--export", tmp_path / "out")
    return call(EMBED, *files, "--epochs", 0, "--keep-order", *flags, code=code)


def require_graph(tmp_path, text, flags, names, relations):
    assert f" {relations} relations" in read_edges(tmp_path, text, *flags.split()).stdout
    assert "|".join(exported(tmp_path / "out")) == names


@pytest.mark.parametrize(
    ("text", "names", "relations"),
    [
        ("\ufeff東京\tin\t日本\r\n\r\n# note\r\nNew York\tnear\t東京", "東京|日本|New York", 2),
        ("# source,target,weight\n1,2,5\n2,3,6\n", "1|2|3", 1),
        ("# target source\n1,2\n", "2|1", 1),
        (
            "subject,property,object\nمی\u200cرود,p,a\u00a0b\nx,q,1.85\n",
            "می\u200cرود|a\u00a0b|x|1.85",
            2,
        ),
        ("a\tr\tb\rb\tr\tc\r", "a|b|c", 1),
        ("Paris, France\tb\nb\tc;d\n", "Paris, France|b|c;d", 1),
        ('head,relation,tail\n"a, ""x""", r ,b\n,,\n', 'a, "x"|b', 1),
        ("Source;Target;Type;Weight\na;b;r;0,5\nb;c;q;1\n", "a|b|c", 2),
        ("% konect\n#FromNodeId\tToNodeId\n 1   2 \n2 3\n", "1|2|3", 1),
        ('"#tag"\tb\nb\t#other\n', "#tag|b|#other", 1),
        ('a, "b, c" \n5" disk, a\n', 'a|b, c|5" disk', 1),
        ('"New York"  near "a b"\nc in "a b"\n', "New York|a b|c", 2),
        (":START_ID(P),:END_ID(M),:TYPE\na,b,r\nb,c,q\n", "a|b|c", 2),
        (":TYPE|a:START_ID(A)|b:END_ID(B)\nr|x|y\nq|y|z\n", "x|y|z", 2),
        ("Source,Target,Type,Id,Label,Weight\na,b,Directed,0,,1\n", "a|b", 1),
        ("head,relation,tail,label\na,r,b,1\nb,q,c,1\n", "a|b|c", 2),
        (",source,target\n0,a,b\n,source,target\n0,b,c\n", "a|b|c", 1),
        ("node1,node2\na,b\n", "a|b", 1),
        ("h,t,r\na,b,0\n", "a|b", 1),
        ("s t\nt u\n", "s|t|u", 1),
        ("1 r 2\n3 q 4\n", "1|2|3|4", 2),
        ("0 1\n1 2\n", "0|1|2", 1),
        ("1 2\n2 3\n3 1\n", "1|2|3", 1),
        ("src,dst\n10.0.0.1,10.0.0.2\n", "10.0.0.1|10.0.0.2", 1),
        ("e0,e1,,\ne2,e3,,\n", "e0|e1|e2|e3", 1),
        ("a likes b\nlikes type a\n", "a|b|likes", 2),
        ("sep=;\na,b;c\nc;d\n", "a,b|c|d", 1),
    ],
)
def test_edge_lists_are_read_as_people_save_them(tmp_path, text, names, relations):
    require_graph(tmp_path, text, "", names, relations)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a\tr\tb\n\na\tb\n", "line 3: it has 2 columns, and line 1 has 3"),
        ("a\t\tb\n", "line 1: a name is empty"),
        ("1 2 {'a': 1, 'b': 2}\n", "line 1: it has 6 columns"),
        ("1::2::5\n", "line 1: it has one column"),
        ("a b c d\n", "line 1: it has 4 columns"),
        ("a,b,\nb,c,r\n", "line 2: it has a value in column 3"),
        ('a,b\n"c,d\ne,f\n', "line 2: a quote"),
        ('a,b\nc,"d\ne,f\n', "line 2: a quote"),
        ('"a" b,c\nd,c\n', "line 1: there is text after"),
        ("a\tb\n#c\td\n", "line 2: it could be a comment"),
        ("a,b\nb,c\td\n", "line 2: the name"),
        ("a\tb\n".encode("utf-16"), "line 1: the file is UTF-16"),
        ("a\tb\né\tb\n".encode("latin-1"), "line 2: it is not UTF-8"),
        ("source,target\n3,4.0\n", 'line 2: ["3", "4.0"] mixes whole numbers'),
        ("3\t4\n4\t5 # c\n", "mixes whole numbers"),
        ("3\t4\n4\t5,7\n", "mixes whole numbers"),
        ("(3, 4)\n(4, 5)\n", "neither a word nor a whole number"),
        ("|source|target|\n|---|:-:|\n|a|b|\n", "line 2: it underlines"),
        ("# only this\n", "no edges"),
    ],
)
def test_a_faulty_edge_list_is_refused_with_its_line(tmp_path, data, cause):
    assert cause in read_edges(tmp_path, data, code=1).stderr


@pytest.mark.parametrize(
    ("text", "flags", "names", "relations"),
    [
        ("1 50 7\n2 50 130\n", "--columns 1,2", "1|50|2", 1),
        ("0 0 1\n1 1 2\n", "--columns 1,2,3", "0|1|2", 2),
        ("a b 0.5\nb c 1e-3\n", "--columns 1,2", "a|b|c", 1),
        ("a b NA\nb c 4\n", "--columns 1,2", "a|b|c", 1),
        ("a,b,2020-01-03T10:00Z\nb,c,2020-01-04T10:00Z\n", "--columns 1,2", "a|b|c", 1),
        ("a b {}\nb c {}\n", "--columns 1,2", "a|b|c", 1),
        ("a b {'x': 1, 'y': 2}\nb c {'x': 1, 'y': 3}\n", "--columns 1,2", "a|b|c", 1),
        ("a,0.5,b\nb,1,c\n", "--columns 1,3", "a|b|c", 1),
        ("1 2 r\n2 3 q\n", "--columns 1,3,2", "1|2|3", 2),
        ("source,target,label\na,b,0\nb,c,1\n", "--columns 1,2", "a|b|c", 1),
        ("source,target,p\na,b,0.1\n", "--columns source,2", "a|b", 1),
        ("subject,source,object\na,web,b\n", "--columns 1,3", "a|b", 1),
        ("user,item,rating,time\na,b,5,17\n", "--columns user,Item", "a|b", 1),
        ("# Votes\n# Voter\tFor\tSign\n1\t2\t-1\n", "--columns Voter,For", "1|2", 1),
        ("Source,Target,Type,Label\na,b,D,r\nb,c,D,q\n", "--columns 1,Label,2", "a|b|c", 2),
        ("a;b;3,6\nb;c;1,5\n", "--separator semicolon --columns 1,2", "a|b|c", 1),
        ("1 2 3,6\n2 3 1,5\n", "--separator space --columns 1,2", "1|2|3", 1),
        ("A B,C D\nC D,E F\n", "--separator ,", "A B|C D|E F", 1),
        ("person,friend\nann,bob\nbob,eve\n", "--header", "ann|bob|eve", 1),
        ("person,friend\nann,bob\nperson,friend\nbob,eve\n", "--header", "ann|bob|eve", 1),
        ("user,item\nuser1,item2\n", "--header", "user1|item2", 1),
        ("id_1,id_2\n1,2\n", "--header", "1|2", 1),
        ("0,1\nann,bob\n", "--header", "ann|bob", 1),
        ("0,1\n5,6\n6,7\n", "--header", "5|6|7", 1),
        ("0\t1\n1\t2\n", "--no-header", "0|1|2", 1),
        ("2 3\n1 2\n2 1\n2 2\n", "--header", "1|2", 1),
        ("a,b,True\nb,c,False\n", "--columns 1,2", "a|b|c", 1),
        ("1,tea\n2,tea\n", "--columns 1,2", "1|tea|2", 1),
        ("who does what\nann likes tea\n", "--header", "ann|tea", 1),
        ("node1,node2\nnode2,node3\n", "--no-header", "node1|node2|node3", 1),
        ("ann,bob\neve,joe\n", "--no-header", "ann|bob|eve|joe", 1),
    ],
)
def test_what_is_unclear_is_refused_with_the_option_that_settles_it(
    tmp_path, text, flags, names, relations
):
    assert flags.split()[0] in read_edges(tmp_path, text, code=1).stderr
    require_graph(tmp_path, text, flags, names, relations)


def test_chosen_columns_must_be_there_and_take_no_header_for_an_edge(tmp_path):
    text = "user,item,rating\nann,tea,5\nbob,tea,4\n"
    for columns, cause in {
        "user,film": "lacks",
        "0,1": "lacks",
        "1,user": "twice",
        "1,2": "--header",
    }.items():
        assert cause in read_edges(tmp_path, text, "--columns", columns, code=1).stderr
    printed = read_edges(tmp_path, text, "--columns", "2,1", "--header").stdout
    assert 'column 1 "user" is the tail, 2 "item" is the head, 3 "rating" is not used' in printed


def test_a_fault_far_into_a_list_is_told_with_its_line(tmp_path):
    text = "".join(f"entity{i},entity{i + 1}\n# note\n" for i in range(10, 100_010))
    assert "line 200001: a name is empty" in read_edges(tmp_path, text + "a,\n", code=1).stderr
