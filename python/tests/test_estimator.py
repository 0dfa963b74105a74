"""Parameters, saving, errors and interruption."""

import io
import pickle
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold

from grpp_gpu import GRPP, NotFittedError, _native


def test_the_parameters_are_the_librarys_settings() -> None:
    assert set(GRPP().get_params()) == {*_native.setting_names(), "device", "threads", "verbose"}


def test_fitted_attributes(model: GRPP) -> None:
    assert sorted(model.nodes_) == [10, 20, 30, 40]
    assert model.metrics_["data"]["events"] == 360
    assert model.history_["epoch"].to_list() == list(range(1, model.metrics_["train"]["epochs"] + 1))


def test_scikit_learn_can_clone_and_search(model: GRPP, events: pd.DataFrame) -> None:
    copy = clone(model)
    assert copy.get_params() == model.get_params()
    assert not hasattr(copy, "metrics_")
    with pytest.raises(NotFittedError, match="call fit"):
        copy.predict(events)
    search = GridSearchCV(
        copy.set_params(epochs=1), {"model": ["markov", "grpp"]}, cv=GroupKFold(2), error_score="raise"
    )
    search.fit(events, groups=events["sequence"])
    assert search.best_estimator_.metrics_["model"] == search.best_params_["model"]
    assert repr(GRPP(dim=16)) == "GRPP(dim=16)"


def test_saved_and_pickled_models_predict_alike(model: GRPP, events: pd.DataFrame, tmp_path: Path) -> None:
    model.save(tmp_path)
    with pytest.raises(RuntimeError, match="pass overwrite"):
        model.save(tmp_path)
    model.save(tmp_path, overwrite=True)
    whole, bare = (GRPP.load(path, device="cpu", threads=1) for path in (tmp_path, tmp_path / "model.safetensors"))
    assert (whole.metrics_, bare.metrics_) == (model.metrics_, None)
    for other in (whole, bare, pickle.loads(pickle.dumps(model)), pickle.loads(pickle.dumps(bare))):
        assert_frame_equal(other.predict(events), model.predict(events))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda model, events: GRPP(dims=8), TypeError, "dims"),
        (lambda model, events: model.set_params(dims=8), TypeError, "dims"),
        (lambda model, events: model.predict(events, tops=None), TypeError, "tops"),
        (lambda model, events: clone(model).fit(events, epochs=1), TypeError, "epochs"),
        (lambda model, events: model.predict([1, 2]), TypeError, "not list"),
        (lambda model, events: GRPP(device="tpu").fit(events), ValueError, "'device' .possible values: auto, cpu"),
        (lambda model, events: GRPP(device="cpu", batch_events=0).fit(events), ValueError, "^batch_events must"),
        (lambda model, events: clone(model).fit(events, resume=True), ValueError, "needs out"),
        (lambda model, events: model.score(events, end=1, duration=1), ValueError, "cannot be used with"),
        (lambda model, events: model.predict(events, every_event="no"), ValueError, "True or False"),
        (lambda model, events: model.predict(events[["time", "sequence"]]), ValueError, "pass node_column"),
        (lambda model, events: model.predict(events.head(0)), ValueError, "there are no events"),
        (lambda model, events: model.predict("absent.csv"), FileNotFoundError, "absent.csv"),
        (lambda model, events: GRPP.load("absent"), FileNotFoundError, "absent"),
    ],
)
def test_errors(call: Callable, error: type[Exception], message: str, model: GRPP, events: pd.DataFrame) -> None:
    with pytest.raises(error, match=message):
        call(model, events)


def test_verbose(tiny: Callable[..., GRPP], events: pd.DataFrame, capfd: pytest.CaptureFixture[str]) -> None:
    tiny(epochs=1).fit(events)
    assert capfd.readouterr() == ("", "")
    tiny(epochs=1, verbose=True).fit(events)
    assert "epoch 1/1" in capfd.readouterr().err


def test_ctrl_c_saves_a_checkpoint_to_resume_from(
    tiny: Callable[..., GRPP], events: pd.DataFrame, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    class Terminal(io.StringIO):
        """Its user presses Ctrl-C on seeing a bar and an epoch's line."""

        def isatty(self) -> bool:
            return True

        def write(self, text: str) -> int:
            if "%|" in self.getvalue() and "log-likelihood" in text:
                first_epochs.append(int(text.split()[1].split("/")[0]))
                signal.raise_signal(signal.SIGINT)
            return super().write(text)

    model, first_epochs = tiny(epochs=100_000, patience=0, verbose=True), []
    for resume in (False, True):
        monkeypatch.setattr(sys, "stderr", terminal := Terminal())
        with pytest.raises(KeyboardInterrupt):
            model.fit(events, out=tmp_path, resume=resume)
        assert (tmp_path / "checkpoint.safetensors").exists()
        assert not (resume and "epoch 1/" in terminal.getvalue())
    assert first_epochs[0] < first_epochs[1]
