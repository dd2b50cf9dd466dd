"""The words and terms of keyword search."""

import pytest
import Stemmer

from rankcore.config.lexical import LANGUAGES, Keywords, language_named
from rankcore.errors import UserError
from rankcore.text import words


def terms(text, language="other"):
    return words.analyser_for(Keywords("unicode", language)).terms(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Vitamin A", "vitamin a"),
        ("Teapot 1.7l, boxed.", "teapot 1.7 l boxed"),
        ("2x4 1-1/2in", "2 x 4 1 1/2 in"),
        ("Acme™ men’s", "acme tm men"),
        ("चाय की केतली", "चाय की केतली"),
        ("USB水筒", "usb 水筒 水 筒"),
        ("ステンレス", "ステ テン ンレ レス"),
        ("❤️ ?! \ud83d", ""),
    ],
)
def test_texts_are_cut_into_words(text, expected):
    assert terms(text) == expected.split()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Crème BRÛLÉE", "creme brulee"),
        ("cafe\u0301", "café"),
        ("Straße Øl Łódź İzmir", "strasse ol lodz izmir"),
        ("ΚΑΦΈΣ ёлка", "καφες елка"),
        ("ＵＳＢ－３ ｶﾞﾗｽ", "usb 3 ガラス"),
        ("りんご", "リンゴ"),
        ("1½ 1,5 1,000", "1 1/2 1.5 1000"),
        ("٢٥ २५", "25 25"),
        ("كِتَاب", "كتاب"),
        ("tea\u00adpot\u00a0lid\u200bknob", "teapot lid knob"),
    ],
)
def test_spellings_of_one_word_are_alike(one, other):
    assert terms(one) == terms(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [("काम", "कम"), ("ガス", "カス"), ("мой", "мои"), ("1.5", "15"), ("ข้าว", "ขาว")],
)
def test_marks_that_make_another_word_are_kept(one, other):
    assert terms(one) != terms(other)


@pytest.mark.parametrize(
    ("language", "one", "other"),
    [
        ("us", "batteries", "battery"),
        ("es", "lámparas eléctricas", "lampara electrico"),
        ("de_DE", "Häuser", "Haus"),
        ("French", "chevaux", "cheval"),
        ("rus", "чайники", "чайник"),
    ],
)
def test_the_named_language_is_stemmed(language, one, other):
    assert terms(one, language) == terms(other, language)
    assert terms(one, "jp") != terms(other, "jp")


def test_each_stemmer_is_a_language_with_its_own_codes():
    unstemmed = {"chinese", "japanese", "korean", "thai", "other"}
    assert set(LANGUAGES) - set(Stemmer.algorithms()) == unstemmed
    for language, codes in LANGUAGES.items():
        assert {language_named(code) for code in codes.split()} == {language}


def test_an_unknown_language_is_refused_with_the_known_ones():
    with pytest.raises(UserError, match=r"keywords\.language.*'elvish'.*spanish"):
        language_named("elvish")
