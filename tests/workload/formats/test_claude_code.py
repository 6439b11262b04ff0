from tests.workload.formats import logs
from tests.workload.formats.logs import CALLS
from tests.workload.support import plans, streams


def test_a_line_of_several_megabytes(read):
    assert plans(read(logs.claude(CALLS[:1], image="x" * 2_500_000))) == plans(read(logs.claude(CALLS[:1])))


def test_subagents_within_the_parents_file_are_told_apart_by_their_parents(read):
    one, other = (logs.claude([(7, 9, n, 0, 5)], prefix=f"a{n}", isSidechain=True) for n in (500, 600))
    mixed = [record for pair in zip(one, other, strict=True) for record in pair]
    assert streams(read(logs.claude() + mixed), "t", "tokens")[1:] == [[(7, 500)], [(7, 600)]]
