"""Made-up values. Credentials are put together from parts, so that no scanner takes them for real."""

BODY = "Zq7Lm2Xv9Rt4" * 4

CREDENTIALS = [
    *(
        prefix + BODY
        for prefix in (
            "sk-", "sk-proj-", "sk-ant-api03-", "sk_live_", "AIza", "ya29.", "ghp_", "github_pat_", "glpat-",
            "xoxb-", "hf_", "gsk_", "xai-", "pplx-", "npm_", "LTAI", "AKID", "r8_", "nvapi-", "htk_t:",
        )
    ),
    "AKIA" + "Q7LM2XV9RT4ZQ7LM",
    "eyJ" + "hbGciOiJIUzI1NiJ9." + "eyJ" + "zdWIiOiIxIn0." + BODY,
    "-----BEGIN RSA " + f"PRIVATE KEY-----\n{BODY}\n-----END RSA " + "PRIVATE KEY-----",
]  # fmt: skip

PERSONAL = {
    "ann.o'neil+tag@mail.example.co.uk": "email",
    "josé@example.es": "email",
    "4111111111111111": "card",
    "5555 5555 5555 4444": "card",
    "3782-822463-10005": "card",
    "6200000000000005": "card",
    "DE89 3704 0044 0532 0130 00": "iban",
    "FR1420041010050500013M02606": "iban",
    "078-05-1120": "ssn",
    "203.0.113.7": "ip",
    "2001:db8::8a2e:370:7334": "ip",
    "13812345678": "phone",
    "+86 138 1234 5678": "phone",
    "+44 20 7946 0958": "phone",
    "(202) 555-0143": "phone",
    "020 7946 0958": "phone",
    "11010519491231002X": "resident_id",
}

HARMLESS = [
    "4bf92f3577b34da6a3ce929d0e0e4736",
    "550e8400-e29b-41d4-a716-446655440000",
    "41111111-1111-4111-8111-501864667909",
    "run_01a2b3c4d5e6f708192a3b4c5d",
    "req_4111111111111112",
    "chatcmpl-9Xk2LmQ7vRt4Zq7Lm2Xv9Rt4",
    "call_1234567890",
    "1767349373",
    "1767349373123",
    "1767349373123456789",
    "20270102102253",
    "20270102-102253",
    "2027-01-02T10:22:53.123456+08:00",
    "1541815603606036480",
    "ORD-2027-0012345",
    "112-3456789-1234567",
    "0.4111111111111111",
    "1.4.0+20270102102253",
    "task-0123456789abcdef0123",
    "sk-learn-compatible-estimator",
    "std::vector",
]

MODELS = [
    "gpt-4o-2024-08-06",
    "gpt-4-0125-preview",
    "claude-3-5-sonnet@20240620",
    "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "arn:aws:bedrock:us-east-1:501864667909:inference-profile/us.amazon.nova-pro-v1:0",
    "ft:gpt-4o-mini-2024-07-18:acme:reset-password:9Xk2LmQ7",
    "@cf/meta/llama-3.1-8b-instruct",
    "in-house-1.2.3.4",
]
