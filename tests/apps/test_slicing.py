"""Models with many cuts, and loops that carry sequences from slice to slice."""

import numpy as np
import pytest
from sessions import run, session


def filters(count, source, name):
    """Each of `count` rounds adds 1, forty times, and then drops the first element. A side value outlives them all."""
    lines = [f"{name}side = ReduceSum<keepdims = 0>({source}) {name}0 = Identity({source})"]
    for i in range(40 * count):
        lines.append(f"{name}{i + 1} = Add({name}{i}{'kept' if i % 40 == 0 and i else ''}, one)")
        if (i + 1) % 40 == 0:
            last = f"{name}{i + 1}"
            lines.append(f"{last}min = ReduceMin({last}) {last}on = Greater({last}, {last}min)")
            lines.append(f"{last}kept = Compress({last}, {last}on)")
    return " ".join(lines) + f" {name} = Add({name}{40 * count}kept, {name}side)"


def filtered(x, count):
    return x[count:] + 40 * count + x.sum()


MANY_CUTS = {
    "chain": (f"early = Neg(x) {filters(30, 'x', 'y')}", lambda x: filtered(x, 30)),
    "two chains": (
        f"early = Neg(x) {filters(16, 'x', 'a')} {filters(16, 'x', 'b')} y = Add(a, b)",
        lambda x: 2 * filtered(x, 16),
    ),
    "branch": (
        f"""early = Neg(x) inner = If(yes) <then_branch = t () => (a) {{ {filters(16, "x", "a")} }},
            else_branch = e () => (b) {{ b = Identity(x) }}> {filters(16, "inner", "y")}""",
        lambda x: filtered(filtered(x, 16), 16),
    ),
    "loop": (
        f"""early = Neg(x) y = Loop(two, yes, x) <body = b (int64 i, bool go, int64[M] v) => (more, a) {{
            more = Identity(go) {filters(16, "v", "a")} }}>""",
        lambda x: filtered(filtered(x, 16), 16),
    ),
}


@pytest.mark.parametrize("name", MANY_CUTS)
def test_a_long_model_with_many_cuts_compiled_and_from_the_cache(name, tmp_path):
    nodes, expected = MANY_CUTS[name]
    graph = f"g (int64[N] x) => (y, early) <int64 one = {{1}}, int64 two = {{2}}, bool yes = {{1}}> {{ {nodes} }}"
    files = []
    for _ in range(2):
        model = session(graph, cache_dir=tmp_path)
        for x in (np.arange(40), np.arange(50)):
            y, early = model.run(None, {"x": x})
            assert (y.tolist(), early.tolist()) == (expected(x).tolist(), (-x).tolist())
        files.append({path.name: path.stat().st_ino for path in tmp_path.iterdir()})
    assert len(files[0]) > 16 and files[0] == files[1]


def test_edits_of_a_carried_sequence_agree_with_a_list():
    random = np.random.default_rng(0)
    items, inserts, places, reads = [-1, -2], random.random(600) < 0.7, [], []
    for trip, insert in enumerate(inserts):
        places.append(random.choice([0, len(items) - 1, random.integers(-len(items), len(items))]))
        reads.append(items[places[-1]])
        items.insert(places[-1], trip) if insert else items.pop(places[-1])
    first, last, length, read = session(
        """g (seq(int64) start, bool[N] inserts, int64[N] places) => (first, last, length, read) {
            trips = Size(places) first = Identity(start)
            last, read = Loop(trips, "", start) <body = b (int64 i, bool go, seq(int64) old) => (more, new, row) {
                more = Identity(go) insert = Gather(inserts, i) place = Gather(places, i) row = SequenceAt(old, place)
                new = If(insert) <then_branch = t () => (longer) { longer = SequenceInsert(old, i, place) },
                                  else_branch = e () => (shorter) { shorter = SequenceErase(old, place) }> }>
            length = SequenceLength(last) }"""
    ).run(None, {"start": [np.array(-1), np.array(-2)], "inserts": inserts, "places": np.array(places)})
    assert (first, last, length, read.tolist()) == ([-1, -2], items, len(items), reads)


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_a_carried_sequence_leaves_the_model_in_full(trips):
    held, joined = session(
        """g (int64 n, string[1] word) => (held, joined) {
            start = SequenceConstruct(word, word)
            last = Loop(n, "", start) <body = b (int64 i, bool go, seq(string) old) => (more, new) {
                more = Identity(go) new = SequenceInsert(old, word) }>
            held = Optional(last) joined = ConcatFromSequence<axis = 0>(last) }"""
    ).run(None, {"n": np.array(trips), "word": np.array(["w"])})
    assert [item.tolist() for item in held] == [["w"]] * (trips + 2)
    assert joined.tolist() == ["w"] * (trips + 2)


@pytest.mark.parametrize("trips", [1, 2, 7, 1000])
def test_a_loop_that_ends_by_its_data_stacks_every_row(trips):
    numbers, words = run(
        """g (int64 last, int64[2] x) => (y, z) <bool go = {1}> {
            y, z = Loop("", go) <body = body (int64 i, bool c) => (bool on, row, text) {
                on = Less(i, last) row = Add(x, i) text = Cast<to = 8>(i) }> }""",
        last=np.array(trips - 1),
        x=np.int64([0, 5000]),
    )
    assert numbers.tolist() == [[i, 5000 + i] for i in range(trips)]
    assert words.tolist() == [str(i) for i in range(trips)]


def test_a_scan_with_a_growing_state_stacks_on_any_axis_in_either_direction():
    x = np.random.default_rng(0).standard_normal((5, 2, 3))
    _, y = run(
        """g (double[1] first, double[5, 2, 3] x) => (last, y) {
            last, y = Scan<num_scan_inputs = 1, scan_output_axes = [-2], scan_output_directions = [1],
                body = body (state, row) => (longer, same) {
                    longer = Concat<axis = 0>(state, state) same = Identity(row) }>(first, x) }""",
        first=np.zeros(1),
        x=x,
    )
    np.testing.assert_array_equal(y, np.stack(x[::-1], 1))


@pytest.mark.parametrize("trips", [0, 1, 5])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_loop_that_only_appends_is_one_slice(trips, axis):
    model = session(
        f"""g (int64 n, int64[A, B] x, int64[C] line) => (grown, total, counted, rows) {{
            grown, total, counted, rows = Loop(n, "", x, x, line) <body = b (int64 i, bool go, old, sum, seen) =>
                                                                            (more, new, next, known, row) {{
                more = Identity(go) next = Add(sum, i) new = Concat<axis = {axis}>(old, next, x) row = Neg(next)
                mark = Add(line, i) known = Concat<axis = 0>(seen, mark) }}> }}"""
    )
    for x, line in [(np.arange(6).reshape(2, 3), np.arange(2)), (np.arange(4).reshape(4, 1), np.arange(0))]:
        feed = {"n": np.array(trips), "x": x, "line": line}
        sums = [x + sum(range(i + 1)) for i in range(trips)]
        grown, total, counted, rows = model.run(None, feed)
        np.testing.assert_array_equal(grown, np.concatenate([x, *(part for s in sums for part in (s, x))], axis))
        np.testing.assert_array_equal(total, [x, *sums][-1])
        np.testing.assert_array_equal(counted, np.concatenate([line, *(line + i for i in range(trips))]))
        assert rows.tolist() == [(-s).tolist() for s in sums]
    assert len(model.explain(feed)["slices"]) == 1


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("more = Identity(go) new = Concat<axis = 0>(old, piece)", [7, 7, 8, 9]),
        ("more = Identity(go) new = Concat<axis = 0>(piece, old)", [9, 8, 7, 7]),
        ("more = Identity(go) size = Shape(old) new = Concat<axis = 0>(old, size)", [7, 1, 2, 3]),
        ("more = Identity(go) new = Concat<axis = 0>(old, old)", [7] * 8),
        ("more = Identity(go) some = Range(zero, i, one) new = Concat<axis = 0>(old, some)", [7, 0, 0, 1]),
        ("more = Less(i, one) new = Concat<axis = 0>(old, piece)", [7, 7, 8]),
        ("new = Concat<axis = 0>(old, piece) size = Size(new) more = Less(size, n)", [7, 7, 8]),
    ],
)
def test_loops_that_nearly_only_append(body, expected):
    [y] = run(
        f"""g (int64[1] x) => (y) <int64 zero = {{0}}, int64 one = {{1}}, int64 n = {{3}}, bool yes = {{1}}> {{
            y = Loop(n, yes, x) <body = b (int64 i, bool go, old) => (more, new) {{ piece = Add(x, i) {body} }}> }}""",
        x=np.int64([7]),
    )
    assert y.tolist() == expected


def test_a_scan_that_only_appends_keeps_the_order_of_its_trips():
    x = np.arange(12.0).reshape(3, 2, 2)
    [y] = run(
        """g (double[2, 0] first, double[3, 2, 2] x) => (y) {
            y = Scan<num_scan_inputs = 1, scan_input_directions = [1], body = body (state, row) => (longer) {
                longer = Concat<axis = 1>(state, row) }>(first, x) }""",
        first=np.zeros((2, 0)),
        x=x,
    )
    np.testing.assert_array_equal(y, np.concatenate(x[::-1], 1))


@pytest.mark.parametrize("device", ["sim", "sim:910b2"])
def test_a_plan_that_was_compiled_without_the_contents_it_needs_does_not_loop(device):
    ranging = session("g (float[1] a, float[1] b, float[1] c) => (y) { y = Range(a, b, c) }", device=device)
    feed = {"a": np.float32([5]), "b": np.float32([1]), "c": np.float32([-1.5])}
    assert ranging.run(None, feed, timeout=10)[0].tolist() == [5, 3.5, 2]
