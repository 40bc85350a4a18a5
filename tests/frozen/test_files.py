"""States hold the digests of their data, and orders rest on a tar's blocks. Neither may change."""

import pytest

from croupier import shards, tokens
from tests.frozen.record_tokens import among_the_files, corpus_of, read, unpickle
from tests.shards import writers
from tests.tokens import files

SAVED_SHARDS = (
    "/Td6WFoAAATm1rRGAgAhARYAAAB0L+Wj4AEPAO9dAEABDm1tuDzJgX7c8bpyJVnsM/PwgLSPOqw/LrXmtDtZ52/7zP/i"
    "CLEY4hy73hM5SFTl8jrws8AefzX6dtCoL1W5jnfExSvERFuAKjRUZK2MW5kHOB3U5m/ILN01WJqMYp6eGtuWQyijGWaS"
    "vy2GyE+tI54NfCZfPnDT9utlBGbSXt60rxz2UJTc7iNXXJWaPYp7PPogKBf16XnpgZLzeK65pSyVeMaWy1B4/Ratctzp"
    "5ABjOdhv4VnCErwoO9USDX/1afU99/e/+wm8KBfVhBs3OUsV2ZUEn+0KIgoV8vkf3Kh29u13fAS5Dz/9LG4AAADdmg0R"
    "xphgggABiwKQAgAAbFYmc7HEZ/sCAAAAAARZWg=="
)


@pytest.fixture(autouse=True)
def _files():
    with among_the_files():
        yield


def test_the_digests_of_corpora():
    on_disk = tokens.read(["*.idx", "*.ds", "npy.npy"])
    assert on_disk._shelf.origin().digest == "53548adc14c1ee7aecda0a72f5c5b98a"
    assert corpus_of([700, 0, 3])._shelf.origin().digest == "bb5a3226b8b7790b176cae2a816308f3"


def test_the_blocks_digest_and_pickle_of_shards():
    writers.of_members("a.tar", [(f"{at}.txt", b"%d" % at * 2**20) for at in range(20)])
    for data in (shards.read({"books": "a.tar"}, columns=["txt"]), unpickle(SAVED_SHARDS)):
        assert data.block_starts == [0, 13, 20]
        assert data.claims()[0].digest == "9eef35e9e28829649f81547988bf6db9"
        assert data[14] == {"__key__": "14", "txt": b"14" * 2**20}


def test_a_corpus_saved_by_0_2_knows_its_files():
    [saved] = [each["pickles"]["data"] for each in read() if "llmc.bin" in each["call"]]
    again = tokens.read(["llmc.bin", "npy.npy", "bare.bin"], dtype="uint16")
    assert unpickle(saved).corpora[0]._shelf.origin() == again._shelf.origin()
    files.patch("npy.npy", -1, b"\7")
    with pytest.raises(ValueError, match=r"npy\.npy has changed"):
        unpickle(saved).corpora[0].document(1)
