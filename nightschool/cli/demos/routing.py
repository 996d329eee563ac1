from nightschool.home import Home


def by_day(home: Home) -> None: ...


def by_morning(home: Home) -> None: ...
