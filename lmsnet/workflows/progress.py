"""What long jobs report as they go. By default nothing is shown; the command line shows it all."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lmsnet.store.folder import Entry
    from lmsnet_deploy.overview import NetworkStatus


class Progress:
    def say(self, text: str) -> None:
        pass

    def show(self, entry: "Entry", overview: "NetworkStatus") -> None:
        """The processes of the method that is running."""

    def advance(self, share: float) -> None:
        """A further share of the simulation is done."""

    def clear(self) -> None:
        """What was being shown has ended."""
