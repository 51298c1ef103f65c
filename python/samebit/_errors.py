"""The exceptions. A message says what was asked, why not, and what would work."""


class Error(RuntimeError):
    """Every failure of samebit."""


class BadInput(Error, ValueError):
    """The arguments or a file are wrong."""


class Unsupported(Error):
    """The request is sound, but this device or installation cannot serve it."""


class DeviceError(Error):
    """The device, its driver or its compiler failed."""
