import re
from pathlib import Path

import pytest


@pytest.mark.filterwarnings("ignore::dcorlab.stats.RepeatedRowsWarning")
def test_the_examples_run_and_say_what_the_page_claims():
    page = (Path(__file__).parents[2] / "docs" / "statistics.md").read_text(encoding="utf-8")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, flags=re.DOTALL):
        exec(example, names)
    assert names["test"].p_value == 0.001
    assert names["encoder"].weight.grad.any()
    low, high = names["grouped"].interval()
    assert low < 0 < high
    assert names["over_time"].p_value > 0.05
    assert names["stats"].distance_correlation_sq(names["a"], names["b"]) == pytest.approx(0.6, abs=0.05)
    assert names["in_blocks"].interval().low > 0
