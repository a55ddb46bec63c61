def pause() -> None:
    pass


def resume() -> None:
    pass
