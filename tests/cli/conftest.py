import copy
import os

import pytest
from hydra._internal.config_loader_impl import ConfigLoaderImpl

_LOAD, _LOADED = ConfigLoaderImpl.load_configuration, {}


@pytest.fixture(autouse=True)
def own_files_are_read_once(monkeypatch):
    """Hydra takes 0.2 s to read them, and hundreds of commands choose the same ones."""

    def load(loader, name, overrides, *arguments):
        if loader.folders:
            return _LOAD(loader, name, overrides, *arguments)
        if (key := (name, *overrides)) not in _LOADED:
            _LOADED[key] = _LOAD(loader, name, overrides, *arguments)
        config = copy.deepcopy(_LOADED[key])
        config.hydra.runtime.cwd = os.getcwd()
        return config

    monkeypatch.setattr(ConfigLoaderImpl, "load_configuration", load)
