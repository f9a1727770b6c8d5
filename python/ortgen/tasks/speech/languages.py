"""Whisper's code for a language, from the code, tag or English name that a user gives."""

import re

_NAMES = """
    af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian, bg bulgarian,
    bn bengali bangla, bo tibetan, br breton, bs bosnian, ca catalan valencian, cs czech, cy welsh, da danish,
    de german, el greek, en english, es spanish castilian, et estonian, eu basque, fa persian farsi, fi finnish,
    fo faroese, fr french, gl galician, gu gujarati, ha hausa, haw hawaiian, he hebrew iw, hi hindi, hr croatian,
    ht haitian, hu hungarian, hy armenian, id indonesian, is icelandic, it italian, ja japanese, jw javanese jv,
    ka georgian, kk kazakh, km khmer, kn kannada, ko korean, la latin, lb luxembourgish letzeburgesch, ln lingala,
    lo lao, lt lithuanian, lv latvian, mg malagasy, mi maori, mk macedonian, ml malayalam, mn mongolian, mr marathi,
    ms malay, mt maltese, my burmese myanmar, ne nepali, nl dutch flemish, nn nynorsk, no norwegian nb, oc occitan,
    pa punjabi panjabi, pl polish, ps pashto pushto, pt portuguese, ro romanian moldavian moldovan, ru russian,
    sa sanskrit, sd sindhi, si sinhala sinhalese, sk slovak, sl slovenian, sn shona, so somali, sq albanian,
    sr serbian, su sundanese, sv swedish, sw swahili, ta tamil, te telugu, tg tajik, th thai, tk turkmen,
    tl tagalog filipino fil, tr turkish, tt tatar, uk ukrainian, ur urdu, uz uzbek, vi vietnamese, yi yiddish,
    yo yoruba, yue cantonese, zh chinese mandarin cmn
"""
_CODES = {name: code for code, *names in map(str.split, _NAMES.split(",")) for name in names}
_CODES |= {"haitian creole": "ht", "norwegian nynorsk": "nn"}


def language_code(given: str) -> str:
    """`de`, `German`, `de-AT` and `de_DE.UTF-8` all give `de`. What is unknown comes back unknown."""
    primary = re.split("[-_]", given.strip().lower(), maxsplit=1)[0]
    return _CODES.get(primary, primary)
