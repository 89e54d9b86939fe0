"""Writes small PDFs: pages of text, scans, forms, and encrypted ones."""

import hashlib
import io

import PIL.Image
import PIL.ImageDraw

WIDTH, HEIGHT = 595, 842
# Codes 1 and 2 are ligatures, as in TeX's fonts, and 3 is Unicode's hyphen.
FONT = (
    "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica "
    "/Encoding << /BaseEncoding /WinAnsiEncoding /Differences [1 /fi /fl /uni2010] >> >>"
)
RESOURCES = "/Resources << /Font << /F 3 0 R >> /XObject << /Sheet 4 0 R /Blank 5 0 R >> >>"
SCAN, BLANK_SCAN = (f"q {WIDTH} 0 0 {HEIGHT} 0 0 cm /{name} Do Q " for name in ("Sheet", "Blank"))
LOGO = "q 60 0 0 60 50 750 cm /Sheet Do Q "
PASSWORD_PADDING = bytes.fromhex("28BF4E5E4E758A4164004E56FFFA01082E2E00B6D0683E802F0CA9FE6453697A")
FILE_ID, PERMISSIONS = bytes(16), -44


def lines(*texts, x=72, y=700):
    shown = " T* ".join(f"({text}) Tj" for text in texts)
    return f"BT /F 11 Tf 14 TL {x} {y} Td {shown} ET "


def pdf_bytes(*pages, password=None, field=None):
    """Each page is a content stream. `field` is typed into a form on every page."""
    key, trailer = _encryption(password) if password is not None else (None, "")
    kids = " ".join(f"{8 + 2 * index} 0 R" for index in range(len(pages)))
    form = "/AcroForm << /Fields [6 0 R] >>" if field else ""
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {form} >>",
        f"<< /Type /Pages /Count {len(pages)} /Kids [{kids}] >>",
        FONT,
        _sheet("Total: 42 euros"),
        _sheet(""),
        f"<< /Type /Annot /Subtype /Widget /FT /Tx /T (name) /V ({field}) /F 4 "
        "/Rect [150 690 400 712] /AP << /N 7 0 R >> >>",
        (f"/Subtype /Form /BBox [0 0 250 22] {RESOURCES}", lines(field, x=2, y=8).encode()),
    ]
    for index, content in enumerate(pages):
        objects += [
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 {WIDTH} {HEIGHT}] {RESOURCES} "
            f"/Contents {9 + 2 * index} 0 R {'/Annots [6 0 R]' if field else ''} >>",
            ("", content.encode("cp1252")),
        ]
    file, table = bytearray(b"%PDF-1.4\n"), ""
    for number, body in enumerate(objects, 1):
        table += f"{len(file):010} 00000 n \n"
        written = body.encode() if isinstance(body, str) else _stream(*body, number, key)
        file += b"%d 0 obj\n%b\nendobj\n" % (number, written)
    count = len(objects) + 1
    end = (
        f"xref\n0 {count}\n0000000000 65535 f \n{table}trailer\n"
        f"<< /Size {count} /Root 1 0 R {trailer} >>\nstartxref\n{len(file)}\n%%EOF\n"
    )
    return bytes(file) + end.encode()


def _sheet(text):
    sheet = PIL.Image.new("L", (WIDTH, HEIGHT), 235)
    PIL.ImageDraw.Draw(sheet).text((60, 80), text, fill=20, font_size=28)
    sheet.save(jpeg := io.BytesIO(), "JPEG")
    entries = (
        f"/Subtype /Image /Width {WIDTH} /Height {HEIGHT} /ColorSpace /DeviceGray "
        "/BitsPerComponent 8 /Filter /DCTDecode"
    )
    return entries, jpeg.getvalue()


def _stream(entries, data, number, key):
    if key:
        data = _rc4(hashlib.md5(key + number.to_bytes(3, "little") + bytes(2)).digest()[:10], data)
    return b"<< %b /Length %d >>\nstream\n%b\nendstream" % (entries.encode(), len(data), data)


def _encryption(password):
    """The standard handler's revision 2, with RC4 of 40 bits."""
    padded = (password.encode() + PASSWORD_PADDING)[:32]
    owner = _rc4(hashlib.md5((b"owner" + PASSWORD_PADDING)[:32]).digest()[:5], padded)
    permissions = PERMISSIONS.to_bytes(4, "little", signed=True)
    key = hashlib.md5(padded + owner + permissions + FILE_ID).digest()[:5]
    return key, (
        f"/ID [<{FILE_ID.hex()}> <{FILE_ID.hex()}>] /Encrypt << /Filter /Standard /V 1 /R 2 "
        f"/P {PERMISSIONS} /O <{owner.hex()}> /U <{_rc4(key, PASSWORD_PADDING).hex()}> >>"
    )


def _rc4(key, data):
    state, j = list(range(256)), 0
    for i in range(256):
        j = (j + state[i] + key[i % len(key)]) % 256
        state[i], state[j] = state[j], state[i]
    coded, j = bytearray(), 0
    for count, byte in enumerate(data, 1):
        i = count % 256
        j = (j + state[i]) % 256
        state[i], state[j] = state[j], state[i]
        coded.append(byte ^ state[(state[i] + state[j]) % 256])
    return bytes(coded)
