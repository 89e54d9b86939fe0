"""A choice among the bundled workloads, or of a file of prompts."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QComboBox, QFileDialog

from ..services.bench.prompt_sets import Prompt, read_prompts
from ..services.tune.workloads import CATEGORIES, workload_prompts

FILTERS = "Prompts (*.txt *.csv *.tsv *.json *.jsonl);;All files (*)"


class PromptPicker(QComboBox):
    def __init__(self) -> None:
        super().__init__(accessibleName="Prompts", minimumContentsLength=12)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        for workload in CATEGORIES:
            self.addItem(workload.title(), workload)
        self.addItem("My own prompts…")
        self.activated.connect(self._browse)

    def reader(self) -> Callable[[], list[Prompt]]:
        """For a background thread, since a file may be long or bad."""
        chosen = self.currentData()
        return lambda: (
            read_prompts(chosen) if isinstance(chosen, Path) else workload_prompts(chosen)
        )

    def _browse(self, index: int) -> None:
        if self.itemData(index) is None:
            if name := QFileDialog.getOpenFileName(self, "Choose prompts", "", FILTERS)[0]:
                self.insertItem(index, Path(name).name, Path(name))
            self.setCurrentIndex(index if name else 0)
