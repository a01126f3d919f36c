import pytest

from diptych.lineage.redaction import redact_subject


@pytest.mark.parametrize(
    ("subject", "text", "expected"),
    [
        ("7", "patient 7 asked on 2027-03-17.", "patient [withheld] asked on 2027-03-17."),
        ("7", "007, 7.0 and (7), not 17, v7 or 7.5", "[withheld], [withheld] and ([withheld]), not 17, v7 or 7.5"),
        ("7", "7 may ask again", "[withheld] may ask again"),
        ("4455.0", "MRN-4455 is 4455.0, not 44550", "MRN-[withheld] is [withheld], not 44550"),
        ("subject-0003", "Subject-0003, SUBJECT-3, subject-00031", "[withheld], [withheld], subject-00031"),
        ("Jane Doe", "letter from JANE  DOE", "letter from [withheld]"),
        ("张三", "患者张三撤回", "患者[withheld]撤回"),
        ("4455", "住院号4455撤回", "住院号[withheld]撤回"),
        ("12-03-45", "number 12-03-45", "number [withheld]"),
        ("a.b*", "a.b* and axb", "[withheld] and axb"),
    ],
)
def test_equivalent_spellings_are_redacted_as_whole_tokens(subject, text, expected):
    assert redact_subject(text, subject) == expected


@pytest.mark.parametrize("subject", ["3", "7", "2027"])
def test_dates_and_times_are_not_redacted(subject):
    text = "2027-03-07T07:03Z, 7/3/2027, 07.03.27, 7 March 2027, March 7, 2027, 2027年3月7日 at 3:07"
    assert redact_subject(text, subject) == text
