import codecs

import pytest

from gputop.util.errors import InputError
from gputop.util.files import decode_text, read_bytes, read_token

TEXT = "name: nœud 节点\nnext: 1\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["bare", "bom"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_unicode_encoding_and_line_ending_gives_the_same_text(encoding, mark, newline):
    assert decode_text((mark + TEXT.replace("\n", newline)).encode(encoding), "it") == TEXT


def test_bytes_that_are_not_text_are_refused_with_their_offset():
    with pytest.raises(InputError, match=r"^it is not UTF-8 or UTF-16 text \(bad byte at offset 4\)"):
        decode_text("a: déjà".encode("cp1252"), "it")


def test_a_file_is_read_up_to_its_limit_and_an_endless_one_is_refused(tmp_path):
    (tmp_path / "file").write_bytes(bytes(1 << 20))
    assert len(read_bytes(tmp_path / "file", "it", 1 << 20)) == 1 << 20
    with pytest.raises(InputError, match="it is larger than the limit of 1 MiB"):
        read_bytes("/dev/zero", "it", 1 << 20)


@pytest.mark.parametrize("content", [b"abc\n", codecs.BOM_UTF8 + b"abc", "abc\r\n".encode("utf-16")])
def test_a_token_file_reads_as_any_other_text(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    assert read_token(str(tmp_path / "token"), "it") == "abc"
