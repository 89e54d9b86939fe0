"""Which of a chat's images would go unseen, if its target cannot see."""

from ....protocol.requests import images_in
from ....system.units import counted
from ...state.scans import needs_sight, optional_scans
from ...state.shared import WindowState
from ...widgets.sight_banner import SightBanner, UnseenImages
from .composer import Composer
from .messenger import Messenger

NOT_SENT = UnseenImages("Nothing was sent.", stops_sending=True)


class ChatSightBanner(SightBanner):
    """A message's own images stop it. Earlier ones and a PDF's scans give way to a note."""

    def __init__(self, state: WindowState, composer: Composer, messenger: Messenger) -> None:
        super().__init__(state)
        self._composer, self._messenger = composer, messenger
        conversation = state.conversation
        changes = composer.extras_changed, conversation.replaced, conversation.feed.run_started
        for signal in (*changes, messenger.editing_changed, state.chat_settings.target_changed):
            signal.connect(self._follow_chat)
        messenger.refused_unseen.connect(lambda: self.show_unseen(NOT_SENT))
        self._follow_chat()

    def _follow_chat(self) -> None:
        writing, edited = self._composer.writing, self._messenger.edited
        if needs_sight(writing):
            self.show_unseen(UnseenImages("", stops_sending=True))
            return
        turns = self._state.conversation.session.turns
        messages = turns[-1].request.messages if turns else ()
        earlier = images_in(edited.request.messages[:-1] if edited else messages)
        counts = {"scanned page": len(optional_scans(writing)), "earlier image": len(earlier)}
        left_out = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
        consequence = f"With this one, a note takes the place of {left_out}."
        self.show_unseen(UnseenImages(consequence) if left_out else None)
