from os import PathLike
from typing import TypeAlias, final

from ._frames import Source
from ._progress import Listener

_Path: TypeAlias = str | PathLike[str]
_Keywords: TypeAlias = dict[str, list[str]]
_Table: TypeAlias = list[tuple[str, str, bytearray]]
_Answer: TypeAlias = tuple[_Table, list[str], int | None]

VERSION: str

def setting_names() -> list[str]: ...

@final
class Session:
    def __new__(cls, keywords: _Keywords) -> Session: ...

@final
class Fitted:
    @staticmethod
    def train(
        session: Session,
        listener: Listener,
        splits: tuple[Source, Source | None, Source | None],
        graph: _Path | bytes | None,
        settings: _Keywords,
        keywords: _Keywords,
    ) -> Fitted: ...
    @staticmethod
    def open(path: _Path) -> Fitted: ...
    def save(self, folder: _Path, overwrite: bool) -> None: ...
    def dump(self, folder: _Path) -> None: ...
    def names(self) -> list[str]: ...
    def facts(self) -> str: ...
    def score(self, session: Session, listener: Listener, events: Source, keywords: _Keywords) -> str: ...
    def predict(self, session: Session, listener: Listener, events: Source, keywords: _Keywords) -> _Answer: ...
    def forecast(self, session: Session, listener: Listener, events: Source, keywords: _Keywords) -> _Answer: ...
    def influence(self, session: Session, listener: Listener, keywords: _Keywords) -> _Table: ...
