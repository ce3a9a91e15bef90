"""Recognise QSIPrep's files, whose bvecs lie on the voxel axes without FSL's flip of x."""

import json
import re
from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.text import read_text

_NAME = re.compile(r"_space-(ACPC|T1w)_desc-preproc_dwi\.")


def _pipelines(description: Path) -> list[str]:
    try:
        content = json.loads(read_text(description))
        makers = content.get("GeneratedBy") or [content.get("PipelineDescription", {})]
        return [maker["Name"].casefold() for maker in makers if "Name" in maker]
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(
            f"{description} does not say which pipeline made the data ({error}). Repair it, or "
            f"name the convention with --bvec-convention."
        ) from error


def is_from_qsiprep(path: Path) -> bool:
    """Return whether QSIPrep wrote a file.

    The pipeline that its data set names decides; if it names none, the file's name does.
    """
    if "_desc-preproc_dwi." not in path.name:
        return False
    for folder in path.absolute().parents[:4]:
        if (description := folder / "dataset_description.json").is_file():
            if pipelines := _pipelines(description):
                return any("qsiprep" in name for name in pipelines)
            break
    return bool(_NAME.search(path.name))
