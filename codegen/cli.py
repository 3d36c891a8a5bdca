import sys
from codegen import loading, rendering, writing
from codegen.diagnostics import InputError


def main():
    try:
        t = loading.load_derivatives()
        out = loading.HOME / "generated"
        writing.apply(writing.changes(rendering.render(t), out), out)
    except InputError as e:
        print(e, file=sys.stderr)
        return 2
