"""Anomaly detection, the profiler and the picture of the graph."""

import json
import shutil
import time
from xml.etree import ElementTree

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import autograd
from gradsmith.autograd.graph import draw
from gradsmith.autograd.profiler import profile, record_function


def leaf(values):
    return gs.tensor(np.array(values, float), requires_grad=True)


@pytest.mark.parametrize(("seed", "kind"), [(0.0, "nan"), (1.0, "infinite")])
@pytest.mark.parametrize("create_graph", [False, True])
def test_an_anomaly_shows_the_forward_line_and_the_formula(seed, kind, create_graph):
    x = leaf([4.0, 0.0])
    with autograd.detect_anomaly(), pytest.raises(RuntimeError) as caught:
        culprit = (x * 2).sqrt()
        (culprit * leaf(seed)).sum().backward(create_graph=create_graph)
    message = str(caught.value)
    assert f"'SqrtBackward0' returned {kind} values" in message
    for part in ("first at [1]", "culprit = (x * 2).sqrt()", __file__, "self: grad"):
        assert part in message
    assert x.grad is None


def test_any_error_in_backward_shows_the_forward_line():
    with autograd.detect_anomaly(check_nan=False), pytest.raises(RuntimeError) as caught:
        leaf(0.0).sqrt().backward()
        overwritten = leaf([1.0]).exp()
        overwritten.add_(1).backward()
    assert "overwritten = leaf([1.0]).exp()" in "".join(caught.value.__notes__)


def test_anomaly_detection_leaves_sound_programs_alone_and_can_be_switched():
    autograd.set_detect_anomaly(True)
    try:
        x = leaf([1.0, 2.0])
        y = x.clone()
        y[0] = -np.inf
        gs.cat(y.chunk(2)).softmax(0)[1].backward()
        with autograd.set_detect_anomaly(False):
            assert not autograd.is_anomaly_enabled()
        assert autograd.is_anomaly_enabled()
    finally:
        autograd.set_detect_anomaly(False)
    assert x.grad.tolist() == [0, 0]


class Slow(autograd.Function):
    forward = staticmethod(lambda ctx, x: time.sleep(0.01) or x * 1)
    backward = staticmethod(lambda ctx, grad: time.sleep(0.02) or grad)


def test_the_profiler_counts_time_and_saved_bytes(tmp_path):
    x = leaf(np.ones(1000))
    with profile() as profiled:
        with record_function('the "model"'):
            y = Slow.apply(x.exp().exp())
            loss = (y * y).sum()
        loss.backward()
    x.exp()
    rows = {row.name: row for row in profiled.rows()}
    exp, slow = rows["ExpBackward0"], rows["SlowBackward"]
    assert (exp.nodes, exp.backward_calls, exp.saved_bytes) == (2, 2, 16000)
    assert rows["MulBackward0"].saved_bytes == 8000
    assert slow.forward_time >= 0.01 and slow.backward_time >= 0.02
    _, first, total = profiled.table(sort_by="saved_bytes", row_limit=1).splitlines()
    assert first.startswith("ExpBackward0") and total.endswith("23.4 KiB")
    profiled.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert events[0]["name"] == 'the "model"'
    assert [e["cat"] for e in events if e["name"] == "SlowBackward"] == ["forward", "backward"]


def test_the_picture_has_shapes_names_and_saved_bytes():
    w = leaf(np.ones((4, 64)))
    loss = w.exp().chunk(2)[1].sum()
    picture = draw(loss, {"weight": w, "loss": loss})
    for text in (picture.dot, picture.mermaid):
        for part in ("weight", "float64[4, 64]", "ExpBackward0", "2.0 KiB", "float64[2, 64]"):
            assert part in text
    loss.backward()
    assert "freed" in draw(loss).dot


def test_a_large_graph_is_cut_off_and_says_so():
    y = leaf(1.0)
    for _ in range(50):
        y = y + 1
    source = draw(y, max_nodes=5).dot
    assert source.count("AddBackward") == 5 and "max_nodes=5" in source


def test_names_stay_text(tmp_path):
    name = 'a"]; x -> y [label="\\N <b>&amp; %%{}'
    x = leaf(1.0)
    picture = draw(x.exp(), {name: x})
    assert "<b>" not in picture.mermaid and picture.mermaid.count('"') == 6
    if shutil.which("dot") is None:
        assert picture._repr_svg_() is None
    else:
        picture.save(tmp_path / "graph.svg")
        assert name in list(ElementTree.parse(tmp_path / "graph.svg").getroot().itertext())


def test_a_picture_needs_a_graph_and_a_known_format(tmp_path):
    with pytest.raises(ValueError, match="nothing to draw"):
        draw(gs.ones(1))
    with pytest.raises(ValueError, match="cannot save"):
        draw(leaf(1.0)).save(tmp_path / "graph.txt")
    assert not list(tmp_path.iterdir())
