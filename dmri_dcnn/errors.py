"""Faults that the user can put right."""

import errno

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
"""A full disk, a quota, and a limit on the size of files."""


class InputError(Exception):
    """A file, table or option cannot be used; the message names the cause and the fix."""


class UnusableBundleError(InputError):
    """One bundle of one scan cannot be used, which leaves that scan out of that bundle only."""


class ShardFinished(BaseException):
    """A shard has done all that it can. Like `SystemExit`, this ends a command without a fault."""
