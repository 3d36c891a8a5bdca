import sys

from codegen.cli import program

sys.exit(program())
