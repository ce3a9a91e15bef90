import os
import subprocess
import sys
from pathlib import Path

import pytest

_PRESS_TAB = """
eval "$(_DMRI_DCNN_COMPLETE=bash_source dmri-dcnn)"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
read -ra specification < <(complete -p dmri-dcnn)
"${specification[-2]}" dmri-dcnn
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("fit-", "fit-tensors fit-odfs"), ("run --sh", "--shard"), ("permtest --method r", "refit")],
)
def test_bash_completes_commands_options_and_choices(typed, offered):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    words = ["bash", "-c", _PRESS_TAB, "bash", "dmri-dcnn", *typed.split()]
    assert (
        subprocess.check_output(words, env=os.environ | {"PATH": path}, text=True).strip()
        == offered
    )
