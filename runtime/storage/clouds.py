"""What differs between S3, Google Cloud Storage and Azure: their variables, their permissions and their logins."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from shoal.runtime.errors import StoreUnavailable
from shoal.runtime.storage.bucket_access import BucketAccess

Variables = Mapping[str, str]
CONNECTION_STRING = "AZURE_STORAGE_CONNECTION_STRING"


@dataclass(frozen=True)
class Permissions:
    """A cloud's name for the permission that each operation needs."""

    create: str
    read: str
    list: str
    delete: str
    overwrite: str | None
    """None if the permissions to create and to delete include it."""


@dataclass(frozen=True)
class Cloud:
    name: str
    extra: str
    """Shoal's extra that installs the vendor's credential library."""
    login: str
    """The command with which a person gets new credentials."""
    key_variables: str
    """The usual variables for fixed credentials, as text for a message."""
    address: Callable[[Variables], dict[str, str]]
    fixed_credentials: Callable[[Variables], dict[str, str] | None]
    obstore_variables: tuple[str, ...]
    """The variables that choose credentials in obstore, and that the vendor's library does not know."""
    permissions: Permissions
    first_retry_seconds: float = 0.1


def _first(variables: Variables, *names: str) -> str:
    return next((value for name in names if (value := variables.get(name, "").strip())), "")


def _without_empty(**fields: str) -> dict[str, str]:
    return {name: value for name, value in fields.items() if value}


def _aws_address(variables: Variables) -> dict[str, str]:
    return _without_empty(
        region=_first(variables, "AWS_REGION", "AWS_DEFAULT_REGION"),
        endpoint=_first(variables, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    )


def _aws_credentials(variables: Variables) -> dict[str, str] | None:
    key, secret = _first(variables, "AWS_ACCESS_KEY_ID"), _first(variables, "AWS_SECRET_ACCESS_KEY")
    if bool(key) != bool(secret):
        raise StoreUnavailable("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set; set both, or neither")
    token = _first(variables, "AWS_SESSION_TOKEN", "AWS_TOKEN")
    return _without_empty(access_key_id=key, secret_access_key=secret, token=token) if key else None


def _google_address(variables: Variables) -> dict[str, str]:
    return _without_empty(base_url=_first(variables, "GOOGLE_BASE_URL"))


def _google_credentials(variables: Variables) -> dict[str, str] | None:
    return _without_empty(token=_first(variables, "GOOGLE_BEARER_TOKEN")) or None


def _azure_account(variables: Variables) -> str:
    return _first(variables, "AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT")


def _connection_string(variables: Variables) -> dict[str, str]:
    """Return the connection string's fields by their names in lower case, unless it is for another account."""
    parts = (part.partition("=") for part in _first(variables, CONNECTION_STRING).strip("\"'").split(";"))
    fields = {name.strip().lower(): value.strip() for name, _, value in parts if name.strip()}
    if not fields:
        return {}
    if "blobendpoint" in fields:  # a string with a signature may name the account only in its endpoint
        fields.setdefault("accountname", fields["blobendpoint"].partition("://")[2].partition(".")[0])
    if fields.get("usedevelopmentstorage", "").lower() == "true":
        fields = {"accountname": "devstoreaccount1", "usedevelopmentstorage": "true"}
    if account := _azure_account(variables):
        return fields if fields.get("accountname") == account else {}
    if not fields.get("accountname"):
        raise StoreUnavailable(f"{CONNECTION_STRING} has no AccountName or BlobEndpoint; set all of it, in quotes")
    return fields


def _azure_address(variables: Variables) -> dict[str, str]:
    fields = _connection_string(variables)
    account, endpoint = fields.get("accountname") or _azure_account(variables), fields.get("blobendpoint", "")
    if not endpoint and "endpointsuffix" in fields:
        endpoint = f"{fields.get('defaultendpointsprotocol', 'https')}://{account}.blob.{fields['endpointsuffix']}"
    return _without_empty(
        account_name=account,
        endpoint=_first(variables, "AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT") or endpoint.rstrip("/"),
        use_emulator=fields.get("usedevelopmentstorage", ""),
    )


def _azure_credentials(variables: Variables) -> dict[str, str] | None:
    fields = _connection_string(variables)
    keys = (f"AZURE_STORAGE_{name}" for name in ("ACCOUNT_KEY", "ACCESS_KEY", "MASTER_KEY"))
    in_order = [
        ("token", _first(variables, "AZURE_STORAGE_TOKEN")),
        ("access_key", _first(variables, *keys)),
        ("sas_token", _first(variables, "AZURE_STORAGE_SAS_KEY", "AZURE_STORAGE_SAS_TOKEN")),
        ("access_key", fields.get("accountkey")),
        ("sas_token", fields.get("sharedaccesssignature")),
        ("access_key", _first(variables, "AZURE_STORAGE_KEY")),
    ]
    return next(({kind: value} for kind, value in in_order if value), None)


CLOUDS = {
    "s3": Cloud(
        "AWS",
        "s3",
        "`aws sso login` or `aws configure`",
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        _aws_address,
        _aws_credentials,
        ("AWS_SKIP_SIGNATURE", "AWS_METADATA_ENDPOINT", "AWS_STS_ENDPOINT"),
        Permissions("s3:PutObject", "s3:GetObject", "s3:ListBucket", "s3:DeleteObject", "s3:PutObject"),
    ),
    "gs": Cloud(
        "Google Cloud",
        "gcs",
        "`gcloud auth application-default login`",
        "GOOGLE_APPLICATION_CREDENTIALS",
        _google_address,
        _google_credentials,
        (
            "GOOGLE_SKIP_SIGNATURE",
            "GOOGLE_SERVICE_ACCOUNT",
            "GOOGLE_SERVICE_ACCOUNT_PATH",
            "GOOGLE_SERVICE_ACCOUNT_KEY",
            "SERVICE_ACCOUNT",
        ),
        Permissions(
            "storage.objects.create", "storage.objects.get", "storage.objects.list", "storage.objects.delete", None
        ),
        first_retry_seconds=1.0,  # it allows one write a second to a name
    ),
    "az": Cloud(
        "Azure",
        "azure",
        "`az login`",
        CONNECTION_STRING,
        _azure_address,
        _azure_credentials,
        (
            "AZURE_SKIP_SIGNATURE",
            "AZURE_STORAGE_USE_EMULATOR",
            "AZURE_CREDENTIAL_TYPE",
            "AZURE_STORAGE_CLIENT_ID",
            "AZURE_STORAGE_CLIENT_SECRET",
            "AZURE_MSI_ENDPOINT",
            "AZURE_IDENTITY_ENDPOINT",
            "AZURE_OBJECT_ID",
            "AZURE_MSI_RESOURCE_ID",
            "AZURE_FABRIC_TOKEN_SERVICE_URL",
        ),
        Permissions(
            "blobs/write (c in a SAS)",
            "blobs/read (r in a SAS)",
            "blobs/read (l in a SAS)",
            "blobs/delete (d in a SAS)",
            "blobs/write (w in a SAS)",
        ),
    ),
}


def cloud_of(url: str) -> Cloud:
    return CLOUDS[url.partition(":")[0]]


def access_in(variables: Variables, cloud: Cloud) -> BucketAccess | None:
    """Return the access that these variables give without a vendor's library, or None."""
    address = cloud.address(variables)
    chosen = [name for name in cloud.obstore_variables if _first(variables, name).lower() not in ("", "0", "false")]
    credentials = None if "AZURE_CREDENTIAL_TYPE" in chosen else cloud.fixed_credentials(variables)
    if credentials:
        advice = f"if the {cloud.name} credentials have expired or are wrong, export new ones and run `shoal status`"
    elif chosen or "use_emulator" in address:
        advice = f"check {chosen[0] if chosen else CONNECTION_STRING}, and restart the daemon if you change it"
    else:
        return None
    return BucketAccess(address, credentials, advice, certificates=certificates_in(variables, cloud))


def certificates_in(variables: Variables, cloud: Cloud, from_profile: str | None = None) -> str | None:
    """Read the certificate authorities that the vendor's own tools trust. obstore itself reads SSL_CERT_FILE."""
    aws_bundle = _first(variables, "AWS_CA_BUNDLE") if cloud is CLOUDS["s3"] else ""
    path = aws_bundle or from_profile or _first(variables, "REQUESTS_CA_BUNDLE")
    if not path or Path(path).is_dir():
        return None
    try:
        return Path(path).expanduser().read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise StoreUnavailable(f"cannot read the certificate authorities in {path} ({error.strerror})") from None
