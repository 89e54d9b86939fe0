"""What Tune's findings mean for llama-server, koboldcpp and LM Studio."""

from msgspec.structs import asdict, replace
from PySide6.QtWidgets import QApplication, QPlainTextEdit, QWidget

from ....experiments.tune.other_tools import Commands
from ...state.desk import LiveDesk
from ...widgets.basics import STRETCH, button, choice, column, fixed_family, label, row, select
from ...widgets.icons import with_icon

PROGRAMS = {"llama-server": "llama_server", "koboldcpp": "koboldcpp", "LM Studio": "lm_studio"}
CAVEAT = (
    "These programs keep one draft length throughout, where Draftscope chooses it afresh in every "
    "round. The settings below should suit them best. That is a prediction: they were not run."
)


class OtherPrograms(QWidget):
    def __init__(self, desk: LiveDesk) -> None:
        super().__init__()
        self._desk = desk
        self._commands: Commands | None = None
        self.programs = choice("Program", PROGRAMS)
        select(self.programs, desk.now.tune.program)
        self.text = QPlainTextEdit(readOnly=True, accessibleName="Settings for another program")
        self.text.setStyleSheet(f"font-family: '{fixed_family()}';")
        self.copy_button = with_icon(button("Copy", self._copy), "copy")
        top = row(self.programs, STRETCH, self.copy_button)
        caveat = label(CAVEAT, "muted", wordWrap=True)
        self.setLayout(column(caveat, top, (self.text, 1), margin=(0, 10, 0, 0)))
        self.programs.currentIndexChanged.connect(self._keep)

    def show_commands(self, commands: Commands | None) -> None:
        self._commands = commands
        self.text.setPlainText(self._settings)
        self.copy_button.setEnabled(commands is not None)

    @property
    def _settings(self) -> str:
        return asdict(self._commands)[self.programs.currentData()] if self._commands else ""

    def _keep(self) -> None:
        self._desk.update(tune=replace(self._desk.now.tune, program=self.programs.currentData()))
        self.show_commands(self._commands)

    def _copy(self) -> None:
        QApplication.clipboard().setText(self._settings)
