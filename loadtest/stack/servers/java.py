"""A JDK from conda-forge, and the jars that pom.xml names from Maven Central."""

import hashlib
import os
import ssl
import subprocess
import warnings
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

from loadtest.stack.install import InstallError, cache_directory, conda_prefix, installed

PACKAGES = ("openjdk=21.0.9", "maven=3.9.16")
POM = Path(__file__).with_name("pom.xml")
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"

OPTIONS = (
    "-Xmx512m",
    # The C1 compiler and the serial collector start fastest, and leave the cores to the code under test.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    # A killed JVM would leave its counters behind in the temporary directory.
    "-XX:-UsePerfData",
    "-Dlog4j2.level=WARN",
)


def java(main_class: str) -> list[str]:
    """The command that runs one of Kafka's programs, such as `org.apache.kafka.tools.TopicCommand`."""
    prefix = conda_prefix("java", PACKAGES)
    contents = f"the jars of {POM.name} ({hashlib.sha256(POM.read_bytes()).hexdigest()[:12]})"
    jars = installed("kafka", [contents], lambda directory: _fetch_jars(directory, prefix))
    return [str(prefix / "bin" / "java"), *OPTIONS, "-cp", str(jars / "*"), main_class]


def _fetch_jars(directory: Path, prefix: Path) -> None:
    result = subprocess.run(
        [
            prefix / "bin" / "mvn",
            *("--batch-mode", "--quiet", "--strict-checksums", "--update-snapshots", "--file", POM),
            *_trust_options(directory / "authorities.p12"),
            f"-Dmaven.repo.local={cache_directory() / 'downloads' / 'maven'}",
            f"-DoutputDirectory={directory}",
            "-DincludeScope=runtime",
            COPY_JARS,
        ],
        env={**os.environ, "JAVA_HOME": str(prefix / "lib" / "jvm")},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise InstallError("\n".join(["Maven failed.", *(result.stdout + result.stderr).splitlines()[:5]]))


def _trust_options(store: Path) -> list[str]:
    """Make Java trust the CAs that Python trusts. Java's own list lacks the CAs that a company adds."""
    authorities = ssl.create_default_context().get_ca_certs(binary_form=True)
    if not authorities:
        return []
    # A few old root certificates have serial numbers that the library warns about.
    with warnings.catch_warnings(action="ignore"):
        entries = [
            pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(authority), b"%d" % number)
            for number, authority in enumerate(authorities)
        ]
    store.write_bytes(pkcs12.serialize_java_truststore(entries, NoEncryption()))
    return [f"-Djavax.net.ssl.trustStore={store}"]
