import pytest

from hushtrace.sinks.objects import Folder
from hushtrace.sinks.store import StoreUnavailable


@pytest.fixture(params=["local", "s3"])
def place(request, tmp_path):
    return request.getfixturevalue("s3").place() if request.param == "s3" else tmp_path / "folder"


def test_a_folder_gives_back_what_it_holds_and_forgets_what_is_deleted(place):
    folder = Folder(place)
    assert (folder.names(), folder.read("a/one.gz")) == ([], None)
    folder.write("a/one.gz", b"first")
    folder.write("a/one.gz", b"second")
    folder.write("b/c/two", b"2")
    assert folder.read("a/one.gz") == b"second"
    assert (folder.names(), folder.names("b")) == (["a/one.gz", "b/c/two"], ["b/c/two"])
    for _ in range(2):
        folder.delete("a/one.gz")
    assert (folder.names(), folder.read("a/one.gz")) == (["b/c/two"], None)


def test_wrong_credentials_are_a_failure_that_does_not_quote_them(s3):
    folder = Folder(s3.place().replace(s3.password, "not-the-password"))
    for action in (folder.read, folder.delete, folder.names, lambda name: folder.write(name, b"1")):
        with pytest.raises(StoreUnavailable) as failure:
            action("name")
        assert "not-the-password" not in str(failure.value)
        assert "ACCESS_DENIED" in str(failure.value) or "SIGNATURE" in str(failure.value)
