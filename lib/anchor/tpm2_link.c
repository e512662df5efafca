/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/tpm2_link.h"
#include "util/util.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <tss2/tss2_rc.h>
#include <tss2/tss2_tctildr.h>
#include <unistd.h>

#define TURN_POLL_US 1000

/* The bits of a format-one code that say what is wrong, as opposed to where. */
#define RC_FMT1_ERROR (TPM2_RC_FMT1 | 0x3f)

/* The salt key is not the one in link->salt_name. No command here gets this code from a TPM. */
#define RC_OTHER_SALT_KEY TPM2_RC_BINDING

#define REMEDY_BUSY "The TPM is busy. Try again, and look for other programs that load it."
#define REMEDY_SLOTS                                                                         \
	"Other programs fill the TPM's slots. Share it through a resource manager, such as " \
	"/dev/tpmrm0."

static const struct remedy {
	TSS2_RC failure;
	bool retry;
	const char *text;
} g_remedies[] = {
	{ TPM2_RC_NV_RATE, true,
	  "The TPM limits the rate of writes, to spare its memory. Raise seal_interval_ms and "
	  "flush less often, or move the volume to another kind of anchor." },
	{ TPM2_RC_NV_UNAVAILABLE, true,
	  "The TPM cannot reach its memory. If that lasts, restart it; for a virtual one, check "
	  "the disk that holds its state." },
	{ TPM2_RC_RETRY, true, REMEDY_BUSY },
	{ TPM2_RC_YIELDED, true, REMEDY_BUSY },
	{ TPM2_RC_TESTING, true, REMEDY_BUSY },
	{ TPM2_RC_EXCLUSIVE, true,
	  "Another program keeps sending commands between the anchor's read and its write. Make it "
	  "use the TPM less often." },
	{ TPM2_RC_SESSION_MEMORY, true, REMEDY_SLOTS },
	{ TPM2_RC_SESSION_HANDLES, true, REMEDY_SLOTS },
	{ TPM2_RC_OBJECT_MEMORY, true, REMEDY_SLOTS },
	{ TPM2_RC_NV_SPACE, false,
	  "The TPM's NV memory is full. Destroy a volume that you no longer need, or free another "
	  "index with tpm2_nvundefine." },
	{ TPM2_RC_BAD_AUTH, false,
	  "That needs the password of the TPM's owner. Put it in a file, and name the file in the "
	  "anchor with &owner_auth=/PATH." },
	{ RC_OTHER_SALT_KEY, false,
	  "The TPM has been reset, or something else answers in its place, so it is not given the "
	  "index's password. If the index is gone, close the volume and run pacctl adopt." },
	{ TPM2_RC_HIERARCHY, false,
	  "The TPM's owner hierarchy is disabled. Enable it in the firmware, or restart the TPM." },
	{ TPM2_RC_INITIALIZE, false,
	  "The TPM has not been started. Run tpm2_startup -c, or give swtpm "
	  "--flags not-need-init,startup-clear." },
	{ TSS2_RC_SUCCESS, false,
	  "Check the tcti, that the TPM is running, and that this user may open it." },
};

/* A key that only receives a session's salt. Its policy is never met, and marks it as ours. */
static const TPM2B_PUBLIC g_salt_key = {
	.publicArea = {
		.type = TPM2_ALG_ECC,
		.nameAlg = TPM2_ALG_SHA256,
		.objectAttributes = TPMA_OBJECT_DECRYPT | TPMA_OBJECT_FIXEDTPM |
				    TPMA_OBJECT_FIXEDPARENT | TPMA_OBJECT_SENSITIVEDATAORIGIN |
				    TPMA_OBJECT_NODA,
		.authPolicy = { TPM2_SHA256_DIGEST_SIZE, "bdev_pac salt key" },
		.parameters.eccDetail = {
			.symmetric.algorithm = TPM2_ALG_NULL,
			.scheme.scheme = TPM2_ALG_NULL,
			.curveID = TPM2_ECC_NIST_P256,
			.kdf.scheme = TPM2_ALG_NULL,
		},
	},
};

/*
 * tpm2-tss prints every failure, expected ones too, and only the environment can stop it. That is
 * safe to change only before there are threads.
 */
static void __attribute__((constructor)) link_silence_library(void)
{
	setenv("TSS2_LOG", "all+none", 0);
}

static const struct remedy *
link_remedy(const struct pac_tpm2_link *link)
{
	const struct remedy *remedy = g_remedies;

	while (remedy->failure != link->failure && remedy->failure != TSS2_RC_SUCCESS) {
		remedy++;
	}
	return remedy;
}

int
pac_tpm2_link_check(struct pac_tpm2_link *link, const char *action, TSS2_RC rc)
{
	TSS2_RC layer = rc & TSS2_RC_LAYER_MASK;

	if (rc == TSS2_RC_SUCCESS) {
		return 0;
	}
	link->failure = rc;
	if (layer == TSS2_TPM_RC_LAYER || layer == TSS2_RESMGR_TPM_RC_LAYER) {
		link->failure &= (rc & TPM2_RC_FMT1) != 0 ? RC_FMT1_ERROR : ~TSS2_RC_LAYER_MASK;
	}
	if (link->failure == TPM2_RC_BAD_AUTH && link->uri->owner_auth != NULL) {
		return pac_error_set(link->err, PAC_E_ANCHOR_DOWN,
				     "Cannot %s the NV index %#x of the TPM at %s: the password in "
				     "'%s' is wrong. Put the password of the TPM's owner alone in "
				     "that file, or leave out owner_auth if the owner has none.",
				     action, link->uri->index, link->uri->tcti,
				     link->uri->owner_auth);
	}
	return pac_error_set(link->err, PAC_E_ANCHOR_DOWN,
			     "Cannot %s the NV index %#x of the TPM at %s (%s). %s", action,
			     link->uri->index, link->uri->tcti, Tss2_RC_Decode(rc),
			     link_remedy(link)->text);
}

bool
pac_tpm2_link_should_retry(const struct pac_tpm2_link *link)
{
	return link_remedy(link)->retry;
}

/*
 * The ticket for a hash is an HMAC under a secret of the owner hierarchy. Unlike a primary key,
 * it needs no password and no slot. It changes only with TPM2_Clear, which removes the index too.
 */
static TSS2_RC
link_identify(struct pac_tpm2_link *link)
{
	static const TPM2B_MAX_BUFFER text = { 8, "bdev_pac" };
	TPMT_TK_HASHCHECK *ticket;
	TSS2_RC rc = Esys_Hash(link->esys, PAC_TPM2_NO_SESSION, &text, TPM2_ALG_SHA256,
			       ESYS_TR_RH_OWNER, NULL, &ticket);

	if (rc != TSS2_RC_SUCCESS) {
		return rc;
	}
	for (size_t i = 0; i < PAC_TPM2_ID_SIZE / 2; i++) {
		snprintf(&link->id[2 * i], 3, "%02x", ticket->digest.buffer[i]);
	}
	Esys_Free(ticket);
	return rc;
}

int
pac_tpm2_link_open(struct pac_tpm2_link *link, const struct pac_tpm2_uri *uri,
		   struct pac_error *err)
{
	TSS2_RC rc;

	*link = (struct pac_tpm2_link){
		.uri = uri,
		.err = err,
		.session = ESYS_TR_NONE,
		.policy = ESYS_TR_NONE,
		.turn_fd = -1,
	};
	rc = Tss2_TctiLdr_Initialize(uri->tcti, &link->tcti);
	rc = rc ?: Esys_Initialize(&link->esys, link->tcti, NULL);
	rc = rc ?: link_identify(link);
	return pac_tpm2_link_check(link, "reach", rc);
}

/*
 * A lock is the name of an abstract socket. It needs no directory that every user can write, it
 * excludes this process's other anchors too, and it dies with its holder.
 */
static int
link_lock(struct pac_tpm2_link *link, TPM2_HANDLE handle, int *fd)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int length = snprintf(&name.sun_path[1], sizeof(name.sun_path) - 1, "bdev_pac/tpm2/%s/%#x",
			      link->id, handle);
	int cause;

	*fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (*fd >= 0 && bind(*fd, (struct sockaddr *)&name,
			     offsetof(struct sockaddr_un, sun_path) + 1 + length) == 0) {
		return 0;
	}
	cause = errno;
	if (*fd >= 0) {
		close(*fd);
		*fd = -1;
	}
	if (cause == EADDRINUSE) {
		return PAC_E_IN_USE;
	}
	return pac_error_set(
		link->err, PAC_E_ANCHOR_DOWN,
		"Cannot make the socket that locks the TPM's index: %s. Raise the limit "
		"on open files, and allow this process AF_UNIX sockets.",
		strerror(cause));
}

int
pac_tpm2_link_lock_index(struct pac_tpm2_link *link, int *fd)
{
	int rc = link_lock(link, link->uri->index, fd);

	if (rc != PAC_E_IN_USE) {
		return rc;
	}
	return pac_error_set(
		link->err, rc,
		"The NV index %#x of the TPM at %s is locked: its volume is open, in this "
		"process or another. Close it there first.",
		link->uri->index, link->uri->tcti);
}

int
pac_tpm2_link_take_turn(struct pac_tpm2_link *link, struct pac_timeout *patience)
{
	int rc;

	while ((rc = link_lock(link, 0, &link->turn_fd)) == PAC_E_IN_USE) {
		pac_timeout_look(patience, pac_clock_ns(), 0);
		if (patience->left == 0) {
			return pac_error_set(
				link->err, PAC_E_ANCHOR_DOWN,
				"Another volume keeps the TPM at %s busy. Try again; if "
				"it lasts, find its process with: ss -xap | grep %s",
				link->uri->tcti, link->id);
		}
		usleep(TURN_POLL_US);
	}
	return rc;
}

/* What a failure leaves loaded is swept when its slot is needed. */
static void
link_flush(struct pac_tpm2_link *link, ESYS_TR *handle)
{
	if (*handle != ESYS_TR_NONE) {
		Esys_FlushContext(link->esys, *handle);
		*handle = ESYS_TR_NONE;
	}
}

static bool
link_is_salt_key(struct pac_tpm2_link *link, ESYS_TR object)
{
	TPM2B_PUBLIC *public = NULL;
	bool ours = Esys_ReadPublic(link->esys, object, PAC_TPM2_NO_SESSION, &public, NULL, NULL) ==
			    TSS2_RC_SUCCESS &&
		    memcmp(public->publicArea.authPolicy.buffer,
			   g_salt_key.publicArea.authPolicy.buffer, TPM2_SHA256_DIGEST_SIZE) == 0;

	Esys_Free(public);
	return ours;
}

/*
 * Without a resource manager, the sessions and the key of a link that was cut stay loaded, until
 * the TPM has no slot left. A session bears no mark of its owner. But no anchor has one while it
 * is our turn, and a resource manager keeps those of other programs saved, not loaded.
 */
static void
link_sweep(struct pac_tpm2_link *link, TPM2_HT type)
{
	TPMS_CAPABILITY_DATA *loaded;

	if (Esys_GetCapability(link->esys, PAC_TPM2_NO_SESSION, TPM2_CAP_HANDLES,
			       (TPM2_HANDLE)type << TPM2_HR_SHIFT, TPM2_MAX_CAP_HANDLES, NULL,
			       &loaded) != TSS2_RC_SUCCESS) {
		return;
	}
	for (uint32_t i = 0; i < loaded->data.handles.count; i++) {
		ESYS_TR handle;

		if (Esys_TR_FromTPMPublic(link->esys, loaded->data.handles.handle[i],
					  PAC_TPM2_NO_SESSION, &handle) == TSS2_RC_SUCCESS &&
		    (type == TPM2_HT_LOADED_SESSION || link_is_salt_key(link, handle))) {
			link_flush(link, &handle);
		}
	}
	Esys_Free(loaded);
}

void
pac_tpm2_link_close(struct pac_tpm2_link *link)
{
	link_flush(link, &link->session);
	link_flush(link, &link->policy);
	if (link->turn_fd >= 0) {
		if (link->failure == TPM2_RC_SESSION_MEMORY) {
			link_sweep(link, TPM2_HT_LOADED_SESSION);
		} else if (link->failure == TPM2_RC_OBJECT_MEMORY) {
			link_sweep(link, TPM2_HT_TRANSIENT);
		}
		close(link->turn_fd);
	}
	Esys_Finalize(&link->esys);
	Tss2_TctiLdr_Finalize(&link->tcti);
}

/* The auditor may be ESYS_TR_NONE. The caller flushes the key, even after a failure. */
static TSS2_RC
link_create_salt_key(struct pac_tpm2_link *link, ESYS_TR auditor, ESYS_TR *key, TPM2B_NAME *name)
{
	TPM2B_NAME *found;
	ESYS_TR created = ESYS_TR_NONE;
	TSS2_RC rc =
		Esys_CreatePrimary(link->esys, ESYS_TR_RH_NULL, ESYS_TR_PASSWORD, auditor,
				   ESYS_TR_NONE, &(TPM2B_SENSITIVE_CREATE){}, &g_salt_key, NULL,
				   &(TPML_PCR_SELECTION){}, &created, NULL, NULL, NULL, NULL);

	if (rc != TSS2_RC_SUCCESS) {
		return rc;
	}
	*key = created;
	rc = Esys_TR_GetName(link->esys, created, &found);
	if (rc == TSS2_RC_SUCCESS) {
		*name = *found;
		Esys_Free(found);
	}
	return rc;
}

/* The slot must be empty. The key and the entity to bind may be ESYS_TR_NONE. */
static TSS2_RC
link_start(struct pac_tpm2_link *link, TPM2_SE type, ESYS_TR key, ESYS_TR bind, ESYS_TR *slot)
{
	static const TPMT_SYM_DEF cipher = {
		.algorithm = TPM2_ALG_AES,
		.keyBits.aes = 128,
		.mode.aes = TPM2_ALG_CFB,
	};
	ESYS_TR session;
	TSS2_RC rc = Esys_StartAuthSession(link->esys, key, bind, PAC_TPM2_NO_SESSION, NULL, type,
					   &cipher, TPM2_ALG_SHA256, &session);

	if (rc == TSS2_RC_SUCCESS) {
		*slot = session;
	}
	return rc;
}

static TSS2_RC
link_start_salted(struct pac_tpm2_link *link)
{
	const TPM2B_NAME *trusted = &link->salt_name;
	ESYS_TR key = ESYS_TR_NONE;
	TPM2B_NAME name;
	TSS2_RC rc = link_create_salt_key(link, ESYS_TR_NONE, &key, &name);

	if (rc == TSS2_RC_SUCCESS && trusted->size != 0 &&
	    (name.size != trusted->size || memcmp(name.name, trusted->name, name.size) != 0)) {
		rc = RC_OTHER_SALT_KEY;
	}
	rc = rc ?: link_start(link, TPM2_SE_HMAC, key, ESYS_TR_NONE, &link->session);
	link_flush(link, &key);
	return rc;
}

TSS2_RC
pac_tpm2_link_start_session(struct pac_tpm2_link *link, enum pac_tpm2_session kind)
{
	bool policy = kind == PAC_TPM2_SESSION_POLICY;
	ESYS_TR *slot = policy ? &link->policy : &link->session;

	link_flush(link, slot);
	if (kind == PAC_TPM2_SESSION_SALTED) {
		return link_start_salted(link);
	}
	return link_start(link, policy ? TPM2_SE_POLICY : TPM2_SE_HMAC, ESYS_TR_NONE, ESYS_TR_NONE,
			  slot);
}

TSS2_RC
pac_tpm2_link_use_session(struct pac_tpm2_link *link, TPMA_SESSION attributes)
{
	return Esys_TRSess_SetAttributes(link->esys, link->session,
					 attributes | TPMA_SESSION_CONTINUESESSION, 0xff);
}

/* A session that is bound to the entity has a key from its password, and signs what it audits. */
TSS2_RC
pac_tpm2_link_learn_salt_name(struct pac_tpm2_link *link, ESYS_TR entity)
{
	ESYS_TR key = ESYS_TR_NONE;
	TSS2_RC rc;

	link_flush(link, &link->session);
	rc = link_start(link, TPM2_SE_HMAC, ESYS_TR_NONE, entity, &link->session);
	rc = rc ?: pac_tpm2_link_use_session(link, TPMA_SESSION_AUDIT);
	rc = rc ?: link_create_salt_key(link, link->session, &key, &link->salt_name);
	link_flush(link, &key);
	return rc;
}

int
pac_tpm2_link_get_property(struct pac_tpm2_link *link, TPM2_PT property, uint32_t *value)
{
	TPMS_CAPABILITY_DATA *found;
	TSS2_RC rc = Esys_GetCapability(link->esys, PAC_TPM2_NO_SESSION, TPM2_CAP_TPM_PROPERTIES,
					property, 1, NULL, &found);

	*value = 0;
	if (rc == TSS2_RC_SUCCESS) {
		const TPML_TAGGED_TPM_PROPERTY *list = &found->data.tpmProperties;

		if (list->count > 0 && list->tpmProperty[0].property == property) {
			*value = list->tpmProperty[0].value;
		}
		Esys_Free(found);
	}
	return pac_tpm2_link_check(link, "reach", rc);
}
