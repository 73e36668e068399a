import importlib

import pandas as pd
import pytest

import linklm


def test_studies_write_tables_and_plots_and_go_on_where_they_stopped(labelled, backbone, tmp_path, monkeypatch):
    module = importlib.import_module("linklm.studies.run")
    monkeypatch.setattr(module, "PATTON_ABLATIONS", {"no MNP": {"mnp_weight": 0.0}})
    monkeypatch.setattr(module, "_SHOTS", (2, 500))
    monkeypatch.setattr(module, "SMRC_ABLATIONS", {"whole": {}})
    monkeypatch.setattr(module, "MASK_RATIOS", (0.1, 0.2))
    flags = {"output_dir": tmp_path, "model_name_or_path": backbone, "max_steps": 2, "num_seeds": 1}
    tables = linklm.run_studies(labelled, **flags)
    for name, table in tables.items():
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / f"{name}.csv"), table)
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert tuple(tables) == module.STUDIES
    assert {"model", "model, no MNP", "BM25"} <= set(tables["tasks"].system)
    assert all(set(steps) == {0, 1, 2} for _, steps in tables["steps"].groupby("measure").steps)
    assert set(tables["shots"].shots) == {2}

    for name in ("pretrain", "train_smrc", "ProcessPoolExecutor"):
        monkeypatch.delattr(module, name)
    for name, table in linklm.run_studies(labelled, **flags).items():
        pd.testing.assert_frame_equal(table, tables[name])
    with pytest.raises(FileExistsError, match="other settings"):
        linklm.run_studies(labelled, **{**flags, "max_steps": 3})
