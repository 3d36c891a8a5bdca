import re
from pathlib import Path

from checking import run


def check_the_samples_that_need_a_job_run():
    page = (Path(__file__).parents[4] / "docs" / "distributed.md").read_text()
    samples = re.findall(r"(?ms)^```py\n(.*?)^```", page)
    assert samples
    exec("\n".join(samples), {})


run(globals())
