"""Light and dark. Tokens use Okabe and Ito's palette, which colour-blind readers tell apart."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Colours:
    window: str
    surface: str
    hover: str
    border: str
    selection: str
    text: str
    muted: str
    faint: str
    accent: str
    primary: str
    good: str
    warning: str
    warning_tint: str
    accepted: str
    corrected: str
    bonus: str
    keyword: str
    literal: str
    match: str
    other_match: str

    def tint(self, colour: str, strength: float) -> str:
        """`colour` thinned with the surface, so that text on it keeps its contrast."""
        channels = zip(bytes.fromhex(self.surface[1:]), bytes.fromhex(colour[1:]), strict=True)
        mixed = bytes(round(back + strength * (front - back)) for back, front in channels)
        return f"#{mixed.hex()}"


LIGHT = Colours(
    window="#f3f5f8", surface="#ffffff", hover="#e9edf2", border="#d5dbe3", selection="#d7e9f7",
    text="#1a222d", muted="#586373", faint="#98a2b0", accent="#0072b2", primary="#0072b2",
    good="#00704f", warning="#9a4d00", warning_tint="#fff4e2",
    accepted="#0072b2", corrected="#e69f00", bonus="#cc79a7",
    keyword="#6b21a8", literal="#0b5a3c", match="#ffd633", other_match="#fff3a8",
)  # fmt: skip
DARK = Colours(
    window="#12161c", surface="#1b2129", hover="#28303b", border="#333d4a", selection="#21405a",
    text="#e7ecf2", muted="#9ba7b6", faint="#667180", accent="#56b4e9", primary="#0f78b8",
    good="#4fd1a5", warning="#f2b04e", warning_tint="#33291a",
    accepted="#3d9be0", corrected="#e69f00", bonus="#cc79a7",
    keyword="#dcc2ff", literal="#9fe3bf", match="#8a6d00", other_match="#524512",
)  # fmt: skip
