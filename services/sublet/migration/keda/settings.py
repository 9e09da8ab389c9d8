"""Finds a trigger's settings: in its metadata, its TriggerAuthentication, or its Deployment's environment."""

import re
from collections.abc import Iterator

from sublet.api.units import quoted
from sublet.migration.keda.secrets import Pieces, Stored
from sublet.migration.manifest import Fields, Manifest, Manifests, fields_of

_KEY = re.compile(r"[-._a-zA-Z0-9]+")
_STORES = ("hashiCorpVault", "azureKeyVault", "gcpSecretManager", "awsSecretManager")
_USE_A_SECRET = "Put the credentials in a Secret, name it in secretTargetRef, and import again."


def _key(fields: Fields, name: str) -> str:
    if not _KEY.fullmatch(key := fields.required(name)):
        raise fields.refusal(name, "This may hold only letters, digits, dots, dashes and underscores.")
    return key


class Surroundings:
    """The objects from which a ScaledObject's triggers can take values."""

    def __init__(self, manifests: Manifests, namespace: str, deployment: str, container: str) -> None:
        self.manifests, self.namespace = manifests, namespace
        self.used: set[Manifest] = set()
        self._deployment, self._container = deployment, container

    def find(self, kind: str, name: str) -> Manifest | None:
        if manifest := self.manifests.find(kind, self.namespace, name):
            self.used.add(manifest)
        return manifest

    def entry(self, kind: str, name: str, key: str) -> Stored:
        """A key of a Secret or a ConfigMap. A Secret's value is never read."""
        found = self.find(kind, name)
        text = found.at("data", key) if found and kind == "ConfigMap" else None
        return Stored(kind.lower(), name, key, None if text is None else str(text).strip())

    def variable(self, asker: Fields, field: str, container: str = "") -> Stored:
        """The environment variable that `field` names."""
        name = _key(asker, field)
        if not (deployment := self.find("Deployment", self._deployment)):
            advice = f"Add the Deployment {self._deployment} to the files, since it sets this variable."
            raise asker.refusal(field, advice)
        wanted = container or self._container
        containers = fields_of(deployment, []).part("spec").part("template").part("spec").parts("containers")
        for each in containers:
            if wanted in ("", each.text("name")):
                if stored := next(self._definitions(each, name), None):
                    return stored
                break
        advice = (
            "The container does not set this variable to a plain value or to a key of a Secret or ConfigMap. "
            "If it comes through envFrom, add that object to the files."
        )
        raise asker.refusal(field, advice)

    def _definitions(self, container: Fields, name: str) -> Iterator[Stored]:
        """The one in force comes first: `env` wins over `envFrom`, and a later entry over an earlier one."""
        for variable in reversed(container.parts("env")):
            if variable.text("name") != name:
                continue
            origin = variable.part("valueFrom")
            for kind, field in (("Secret", "secretKeyRef"), ("ConfigMap", "configMapKeyRef")):
                if origin.has(field):
                    reference = origin.part(field)
                    yield self.entry(kind, reference.object_name("name"), _key(reference, "key"))
            if (text := variable.text("value")) and "$(" not in text:
                path = f'.spec.template.spec.containers[{container.path[-1]}].env[?(@.name=="{name}")].value'
                yield Stored("deployment", self._deployment, path, text)
            return
        candidates = [
            (kind, source.part(field).object_name("name"), name.removeprefix(source.text("prefix")))
            for source in reversed(container.parts("envFrom"))
            for kind, field in (("Secret", "secretRef"), ("ConfigMap", "configMapRef"))
            if source.has(field) and name.startswith(source.text("prefix"))
        ]
        for candidate in candidates:
            kind, source_name, key = candidate
            if found := self.find(kind, source_name):
                if found.at("data", key) is not None or found.at("stringData", key) is not None:
                    yield self.entry(*candidate)
            else:
                # Nothing shows which keys this object has, so it is certain only if no other is left.
                if candidate == candidates[-1]:
                    yield self.entry(*candidate)
                return


class TriggerSettings:
    """One trigger's settings, and the keys that its source's Secret will need."""

    def __init__(self, trigger: Fields, surroundings: Surroundings) -> None:
        self.metadata = trigger.part("metadata")
        self.secret_keys: dict[str, Pieces] = {}
        self.identity: Fields | None = None
        """The TriggerAuthentication's `podIdentity`, if it has one."""
        self._trigger, self._surroundings = trigger, surroundings
        self._parameters: dict[str, tuple[Fields, Stored]] = {}
        self._unused: set[str] = set()
        if trigger.has("authenticationRef"):
            self._read_authentication(trigger.part("authenticationRef"))

    def _read_authentication(self, reference: Fields) -> None:
        name, kind = reference.object_name("name"), reference.text("kind", "TriggerAuthentication")
        manifest = self._surroundings.find(kind, name)
        if kind != "TriggerAuthentication":
            advice = (
                "Sublet uses only Secrets of the Pool's namespace. Copy the Secret there, "
                "name it in a TriggerAuthentication, and import again."
            )
            raise reference.refusal("kind", advice)
        if not manifest:
            raise reference.refusal("name", f"Add the TriggerAuthentication {name} to the files.")
        root = fields_of(manifest, reference.remarks)
        root.skip("apiVersion", "kind", "metadata", "status")
        spec = root.part("spec")
        for store in (*_STORES, "boundServiceAccountToken", "filePath"):
            if spec.has(store):
                raise spec.refusal(store, f"Sublet reads credentials only from a Secret. {_USE_A_SECRET}")
        for each in spec.parts("env"):
            self._add(each, self._surroundings.variable(each, "name", each.text("containerName")))
        for store, field in (("ConfigMap", "configMapTargetRef"), ("Secret", "secretTargetRef")):
            for each in spec.parts(field):
                self._add(each, self._surroundings.entry(store, each.object_name("name"), _key(each, "key")))
        identity = spec.part("podIdentity")
        identity.skip(*identity)
        if identity.text("provider", "none") != "none":
            self.identity = identity
        root.remark_on_the_rest()

    def _add(self, entry: Fields, stored: Stored) -> None:
        self._parameters[parameter := entry.required("parameter")] = entry, stored
        self._unused.add(parameter)

    def find(self, *names: str) -> Stored | None:
        """The setting, under any of its names."""
        found = list(self._places(names))
        if any(other != found[0] and (other.text is None or other.text != found[0].text) for other in found):
            advice = "This is set in several places, so the importer uses the first of: "
            self.metadata.remark(names[0], f"{advice}metadata, authentication, environment. Keep only one.")
        return found[0] if found else None

    def _places(self, names: tuple[str, ...]) -> Iterator[Stored]:
        for name in names:
            if text := self.metadata.text(name):
                path = f".spec.triggers[{self._trigger.path[-1]}].metadata.{name}"
                yield Stored("scaledobject", self._trigger.manifest.name, path, text)
            if name in self._parameters:
                self._unused.discard(name)
                yield self._parameters[name][1]
            if self.metadata.has(f"{name}FromEnv"):
                stored = self._surroundings.variable(self.metadata, f"{name}FromEnv")
                advice = "Sublet does not read the Deployment's environment. Import again if this changes."
                self.metadata.remark(f"{name}FromEnv", advice)
                yield stored

    def required(self, *names: str) -> Stored:
        if stored := self.find(*names):
            return stored
        raise self.metadata.missing(names[0])

    def plain(self, name: str) -> str:
        """A setting that the Pool itself must hold."""
        stored = self.required(name)
        if stored.text is None:
            advice = (
                f"The Pool needs this as plain text, and it is in the {stored.kind} {stored.name}. "
                "Write it in the trigger's metadata, and import again."
            )
            raise self.metadata.refusal(name, advice)
        return stored.text

    def choice(self, name: str, words: tuple[str, ...], off: str) -> str | Stored | None:
        """One of the words, or its place if it is out of sight. None if the setting is absent or `off`."""
        if not (stored := self.find(name)) or stored.text == off:
            return None
        if stored.text not in (None, *words):
            advice = f"Sublet can do only these: {', '.join(words)}. Use one, or keep KEDA for this."
            raise self.metadata.refusal(name, advice)
        return stored.text or stored

    def credential(self, key: str, *names: str) -> None:
        """Give the Secret this key, if the trigger has the setting."""
        if stored := self.find(*(names or (key,))):
            self.secret_keys[key] = [stored]

    def certificates(self) -> None:
        self.credential("ca.crt", "ca")
        self.credential("tls.crt", "cert", "Cert")
        self.credential("tls.key", "key")
        self.refuse("keyPassword", "Sublet takes only a key without a password. Store one, and import again.")
        if self.metadata.flag("unsafeSsl"):
            advice = "Sublet always checks the server's certificate. Add its CA to the Secret as ca.crt."
            self.metadata.remark("unsafeSsl", advice)

    def url(self, *pieces: str | Stored) -> dict[str, str]:
        """The source's `url`, if all of it may be shown. Otherwise it goes into the Secret."""
        texts = [piece.text if isinstance(piece, Stored) else piece for piece in pieces]
        if any(text and "@" in text for text in texts):
            self.secret_keys["url"] = pieces
        elif None in texts:
            self.secret_keys["url"] = [text or piece for text, piece in zip(texts, pieces, strict=True)]
        else:
            return {"url": "".join(filter(None, texts))}
        return {}

    def refuse(self, name: str, advice: str) -> None:
        if self.find(name):
            raise self.metadata.refusal(name, advice)

    def finish(self) -> None:
        """Account for what the trigger's converter has not taken."""
        if self.identity:
            advice = f"Sublet has no pod identity for this kind of source. {_USE_A_SECRET}"
            raise self.identity.refusal(None, advice)
        for name in sorted(self._unused):
            advice = (
                f"The importer has no use for {quoted(name)} in this kind of trigger, and has left it out."
            )
            self._parameters[name][0].remark("parameter", f"{advice} Try the source with sublet doctor.")
