"""The manifest in docs/deploying.md."""

import re

import kubernetes_validate
import pytest
import yaml

from .support import ROOT


def test_the_manifest_is_valid():
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL)
    version = kubernetes_validate.utils.latest_version()
    for resource in yaml.safe_load_all(text):
        kubernetes_validate.validate(resource, version, strict=True)
    misspelt = next(yaml.safe_load_all(text.replace("readOnlyRoot", "readonlyRoot")))
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, version, strict=True)
