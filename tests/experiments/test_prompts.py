import json

import pytest

from app.experiments.prompts import CATEGORIES, read_prompts, workload_prompts
from app.protocol.errors import InputError

PROMPTS = ["Name a café, please", "=1+1; why?"]
TABLE = 'id,prompt\n1,"Name a café, please"\n2,=1+1; why?\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\n Name a café, please \n\n=1+1; why?"),
        ("a.CSV", TABLE),
        ("a.csv", 'Prompts\n\nID; Prompt \n1;Name a café, please\n;\n2;"=1+1; why?"\n'),
        ("a.csv", '```csv\nprompt\n"Name a café, please"\n=1+1; why?\n```\n'),
        ("a.tsv", "prompt\tnote\nName a café, please\tx\n=1+1; why?\t\n"),
        ("a.json", json.dumps(PROMPTS, indent=1, ensure_ascii=False)),
        ("a.jsonl", "\n\n".join(json.dumps({"turns": [text, "More"]}) for text in PROMPTS)),
        (
            "a.jsonl",
            "\n".join(
                json.dumps(
                    {
                        "messages": [
                            {"role": "system", "content": "-"},
                            {"role": "user", "content": text},
                        ]
                    }
                )
                for text in PROMPTS
            ),
        ),
    ],
)
def test_prompt_sets_read_alike_however_they_were_saved(tmp_path, name, content, encoding):
    (tmp_path / name).write_text(content, encoding, newline="\r\n")
    assert [prompt.text for prompt in read_prompts(tmp_path / name)] == PROMPTS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "\n\n", "no prompts"),
        ("a.csv", "a,b\n1,2", "no column is headed"),
        ("a.csv", "prompt\nOne, two", "row 2 has more cells"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": ', "line 2 is not valid JSON"),
        ("a.jsonl", '{"answer": "a"}', "line 1 has no prompt"),
    ],
)
def test_an_ambiguous_prompt_set_names_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        read_prompts(tmp_path / name)


def test_every_workload_has_prompts():
    assert all(len(workload_prompts(workload)) >= 3 for workload in CATEGORIES)
