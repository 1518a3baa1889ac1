"""What to call a tenant."""


class TenantNames(dict[str, str]):
    """Known names, by pseudonym. Any other tenant is called by its pseudonym."""

    def __missing__(self, tenant_hash: str) -> str:
        return tenant_hash
