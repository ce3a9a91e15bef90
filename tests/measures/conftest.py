from tests.report.conftest import figures

__all__ = ["figures"]
