"""The optional dependencies, which pip installs as extras."""


def how_to_install(extra: str) -> str:
    """The advice that ends an error about a missing one."""
    return f'run `pip install ".[{extra}]"` in ortgen\'s source folder'
