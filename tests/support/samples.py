"""Small files that are what they say."""

import base64
import random
import struct
import zlib

from regie.testing import RawBlock


def b64(content):
    return base64.b64encode(content).decode()


def png(seed=0, width=40, height=40):
    """An image of noise."""

    def chunk(kind, data):
        return struct.pack("!I", len(data)) + kind + data + struct.pack("!I", zlib.crc32(kind + data))

    rng = random.Random(seed)
    rows = b"".join(b"\0" + rng.randbytes(3 * width) for _ in range(height))
    header = struct.pack("!2I5B", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 1)) + chunk(b"IEND", b"")


def pdf(seed=0, pages=1, padding=1000):
    """A PDF of blank pages, with so many bytes of noise in a stream that no page uses."""
    kids = " ".join(f"{4 + number} 0 R" for number in range(pages))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {pages} >>".encode(),
        b"<< /Length %d >>\nstream\n%b\nendstream" % (padding, random.Random(seed).randbytes(padding)),
        *[b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] >>"] * pages,
    ]
    file, offsets = bytearray(b"%PDF-1.4\n"), []
    for number, body in enumerate(objects, 1):
        offsets.append(len(file))
        file += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    table = b"".join(b"%010d 00000 n \n" % offset for offset in offsets)
    size = len(objects) + 1
    ending = b"xref\n0 %d\n0000000000 65535 f \n%btrailer\n<< /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n"
    return bytes(file + ending % (size, table, size, len(file)))


def made_file(model, name):
    """A reply in which the model's code makes a file of that name, and another that cannot be fetched."""
    model.files["file_made"] = (name, "text/csv", b"a,b\n")
    outputs = [{"type": "bash_code_execution_output", "file_id": id} for id in ("file_made", "file_lost")]
    result = {"type": "bash_code_execution_result", "stdout": "", "stderr": "", "return_code": 0, "content": outputs}
    return [
        RawBlock({"type": "server_tool_use", "id": "srvtoolu_1", "name": "bash_code_execution", "input": {}}),
        RawBlock({"type": "bash_code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": result}),
        "Done.",
    ]
