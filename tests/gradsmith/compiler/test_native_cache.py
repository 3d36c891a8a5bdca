import os
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import gradsmith as gs
from gradsmith._compiler.backends.c import cache, toolchain


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADSMITH_CACHE", str(tmp_path))
    return tmp_path / "native"


def answer(number):
    return cache.load(f"int answer(void) {{ return {number}; }}\n", toolchain.find()).answer()


def test_a_library_is_built_once_and_kept_beside_its_source(folder, monkeypatch):
    assert answer(1) == 1
    monkeypatch.delattr(toolchain.Toolchain, "compile")
    assert answer(1) == 1
    (library,) = folder.glob("*.so")
    assert "return 1;" in library.with_suffix(".c").read_text()


def test_another_compiler_gets_another_entry(folder, monkeypatch):
    answer(2)
    monkeypatch.setenv("CC", toolchain.find().command[0] + " -O1")
    answer(2)
    assert len([*folder.glob("*.so")]) == 2


@pytest.mark.parametrize("kept", [0, 100, -1])
def test_a_damaged_entry_is_built_again(folder, kept):
    answer(3)
    (library,) = folder.glob("*.so")
    whole = library.read_bytes()
    library.unlink()  # Writing in place would damage the copy that is loaded.
    library.write_bytes(whole[:kept])
    assert answer(3) == 3
    assert library.stat().st_size == len(whole)


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    answer(4)
    monkeypatch.setattr(cache, "LIMIT_BYTES", 2.5 * sum(p.stat().st_size for p in folder.iterdir()))
    answer(5)
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    (folder / "notes.txt").write_text("not ours")
    answer(4)
    answer(6)
    assert len([*folder.glob("*.so")]) == 2 and (folder / "notes.txt").exists()
    sources = "".join(path.read_text() for path in folder.glob("*.c") if path.stat().st_mtime)
    assert "return 4;" in sources and "return 6;" in sources


def test_builders_may_race_for_one_entry(folder):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, [7] * 4)) == [7] * 4
    assert sorted(path.suffix for path in folder.iterdir()) == [".c", ".so"]


def test_a_folder_that_others_can_write_to_is_not_used(folder):
    folder.mkdir()
    folder.chmod(0o777)
    assert answer(8) == 8
    assert not [*folder.iterdir()]


def test_the_compiler_may_have_a_launcher(folder, monkeypatch):
    monkeypatch.setenv("CC", f"env {toolchain.find().command[0]}")
    assert answer(9) == 9


@pytest.mark.parametrize("command", ["{0}/absent", '{1} "', "{1} -l{0}/absent"])
def test_with_no_compiler_there_is_one_warning_and_the_right_result(folder, monkeypatch, command):
    monkeypatch.setenv("CC", command.format(folder, toolchain.find().command[0]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for power in (2, 3):
            compiled = gs.compile(lambda x, power=power: x**power, backend="c")
            assert compiled(gs.tensor(2.0)).item() == 2**power
    assert [("NumPy back end" in str(w.message), w.filename) for w in caught] == [(True, __file__)]


@pytest.mark.skipif(not shutil.which("gcc"), reason="only GCC is given the vector library")
def test_a_compiler_that_cannot_link_the_vector_library_does_without(tmp_path, monkeypatch):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\ncase "$*" in *-lmvec*) exit 1;; esac\nexec gcc "$@"\n')
    compiler.chmod(0o700)
    monkeypatch.setenv("CC", str(compiler))
    tools = toolchain.find()
    assert not tools.vector_declarations
    assert cache.load("int seven(void) { return 7; }", tools).seven() == 7
