"""What long jobs report as they go."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lmsnet.store.folder import Entry
    from lmsnet_deploy.status import NetworkStatus


class Progress:
    """Takes a job's reports, and shows none of them. The command line has a subclass that shows them all."""

    def say(self, text: str) -> None:
        """Pass a remark on to the user."""

    def show(self, entry: "Entry", job: "NetworkStatus") -> None:
        """Show the state of the processes of the method that is running."""

    def advance(self, share: float) -> None:
        """Note that a further share of the computation is done. The shares add up to 1."""

    def clear(self) -> None:
        """Take away what is being shown, since that step of the job has ended."""
