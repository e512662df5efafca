/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_nvmf.h"
#include "vbdev_pac_barrier.h"
#include "vbdev_pac_io.h"

#include "spdk/env.h"
#include "spdk/likely.h"
#include "spdk/nvmf_cmd.h"
#include "spdk/nvmf_transport.h"

/* Programs such as bdevperf and fio load the module without the NVMe-oF target. */
#pragma weak spdk_nvmf_ctrlr_get_id
#pragma weak spdk_nvmf_ctrlr_identify_iocs_specific
#pragma weak spdk_nvmf_ns_get_bdev
#pragma weak spdk_nvmf_qpair_get_local_trid
#pragma weak spdk_nvmf_request_get_subsystem
#pragma weak spdk_nvmf_set_custom_admin_cmd_hdlr
#pragma weak spdk_nvmf_subsystem_get_first_listener
#pragma weak spdk_nvmf_subsystem_get_first_ns
#pragma weak spdk_nvmf_subsystem_get_next_listener
#pragma weak spdk_nvmf_subsystem_get_next_ns
#pragma weak spdk_nvmf_subsystem_listener_get_trid

/* What a custom admin handler returns to leave a command to SPDK. */
#define NOT_HANDLED (-1)

/*
 * The largest discard that a host is told to send. A host queues about 128 discards, and each one's
 * timeout runs while earlier ones wait for seals. A volume needs one seal for several GiB, but an
 * lvol on a volume needs a seal for each cluster in turn.
 */
#define MAX_DISCARD_BYTES	  (256u << 20)
#define MAX_STACKED_DISCARD_BYTES (16u << 20)

SPDK_STATIC_ASSERT(offsetof(struct spdk_bdev_io, bdev) == 0, "find_request() relies on it");
SPDK_STATIC_ASSERT(offsetof(struct spdk_nvmf_request, qpair) == 0, "find_request() relies on it");

static const struct spdk_bdev_module *g_module;
static bool g_stack_seen;

static bool
is_loopback(const char *address)
{
	struct in6_addr ipv6;
	struct in_addr ipv4;

	if (inet_pton(AF_INET, address, &ipv4) == 1) {
		return ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	}
	return inet_pton(AF_INET6, address, &ipv6) == 1 && IN6_IS_ADDR_LOOPBACK(&ipv6);
}

static bool
is_local(const struct spdk_nvme_transport_id *trid)
{
	return trid->trtype == SPDK_NVME_TRANSPORT_VFIOUSER ||
	       (trid->trtype == SPDK_NVME_TRANSPORT_TCP && is_loopback(trid->traddr));
}

static bool
listens_on_a_network(struct spdk_nvmf_subsystem *subsystem)
{
	struct spdk_nvmf_subsystem_listener *listener;

	for (listener = spdk_nvmf_subsystem_get_first_listener(subsystem); listener != NULL;
	     listener = spdk_nvmf_subsystem_get_next_listener(subsystem, listener)) {
		if (!is_local(spdk_nvmf_subsystem_listener_get_trid(listener))) {
			return true;
		}
	}
	return false;
}

/* The next namespace that is a volume or a barrier, or NULL. Pass NULL to start from the first. */
static struct spdk_nvmf_ns *
next_volume(struct spdk_nvmf_subsystem *subsystem, struct spdk_nvmf_ns *ns)
{
	do {
		ns = ns != NULL ? spdk_nvmf_subsystem_get_next_ns(subsystem, ns) :
				  spdk_nvmf_subsystem_get_first_ns(subsystem);
	} while (ns != NULL && spdk_nvmf_ns_get_bdev(ns)->module != g_module &&
		 vbdev_pac_barrier_of(spdk_nvmf_ns_get_bdev(ns)) == NULL);
	return ns;
}

static bool *
networked_flag(struct spdk_bdev *bdev)
{
	struct vbdev_pac_barrier *barrier = vbdev_pac_barrier_of(bdev);

	return barrier != NULL ? &barrier->networked :
				 &SPDK_CONTAINEROF(bdev, struct vbdev_pac_disk, bdev)->networked;
}

void
vbdev_pac_nvmf_note_stack(void)
{
	__atomic_store_n(&g_stack_seen, true, __ATOMIC_RELAXED);
}

/* In blocks, or UINT32_MAX. Only the app thread could tell which bdevs a stack consists of. */
static uint32_t
discard_limit(struct spdk_nvmf_subsystem *subsystem)
{
	uint32_t limit = UINT32_MAX;

	for (struct spdk_nvmf_ns *ns = spdk_nvmf_subsystem_get_first_ns(subsystem); ns != NULL;
	     ns = spdk_nvmf_subsystem_get_next_ns(subsystem, ns)) {
		const struct spdk_bdev *bdev = spdk_nvmf_ns_get_bdev(ns);

		if (bdev->module == g_module) {
			limit = spdk_min(limit, MAX_DISCARD_BYTES / bdev->blocklen);
		} else if (__atomic_load_n(&g_stack_seen, __ATOMIC_RELAXED)) {
			limit = spdk_min(limit, MAX_STACKED_DISCARD_BYTES / bdev->blocklen);
		}
	}
	return limit;
}

/* SPDK does not advertise a bdev's max_unmap, but splits a large discard under one timeout. */
static int
identify_limits(struct spdk_nvmf_request *req, struct spdk_nvmf_subsystem *subsystem)
{
	struct spdk_nvme_cmd *cmd = &req->cmd->nvme_cmd;
	struct spdk_nvme_nvm_ctrlr_data data;
	uint32_t limit = discard_limit(subsystem);

	if (limit == UINT32_MAX || cmd->cdw10_bits.identify.cns != SPDK_NVME_IDENTIFY_CTRLR_IOCS ||
	    cmd->cdw11_bits.identify.csi != SPDK_NVME_CSI_NVM || req->iovcnt < 1 ||
	    req->length < sizeof(data)) {
		return NOT_HANDLED;
	}
	spdk_nvmf_ctrlr_identify_iocs_specific(req->qpair->ctrlr, cmd, &req->rsp->nvme_cpl, &data,
					       sizeof(data));
	data.dmrsl = data.dmrsl != 0 ? spdk_min(data.dmrsl, limit) : limit;
	data.dmsl = data.dmrsl;
	spdk_copy_buf_to_iovs(req->iov, req->iovcnt, &data, sizeof(data));
	return SPDK_NVMF_REQUEST_EXEC_STATUS_COMPLETE;
}

/*
 * A host identifies a subsystem before its first I/O. Listeners can be read safely only here:
 * SPDK holds admin commands back while it changes them, but lets I/O through.
 */
static int
identify(struct spdk_nvmf_request *req)
{
	struct spdk_nvmf_subsystem *subsystem = spdk_nvmf_request_get_subsystem(req);

	for (struct spdk_nvmf_ns *ns = NULL; (ns = next_volume(subsystem, ns)) != NULL;) {
		__atomic_store_n(networked_flag(spdk_nvmf_ns_get_bdev(ns)),
				 listens_on_a_network(subsystem), __ATOMIC_RELAXED);
	}
	return identify_limits(req, subsystem);
}

/* Refuse to disable the write cache: SPDK would tell no bdev, and the host would stop flushing. */
static int
set_features(struct spdk_nvmf_request *req)
{
	const struct spdk_nvme_cmd *cmd = &req->cmd->nvme_cmd;
	struct spdk_nvme_status *status = &req->rsp->nvme_cpl.status;

	if (cmd->cdw10_bits.set_features.fid != SPDK_NVME_FEAT_VOLATILE_WRITE_CACHE ||
	    cmd->cdw11_bits.feat_volatile_write_cache.bits.wce ||
	    next_volume(spdk_nvmf_request_get_subsystem(req), NULL) == NULL) {
		return NOT_HANDLED;
	}
	status->sct = SPDK_NVME_SCT_COMMAND_SPECIFIC;
	status->sc = SPDK_NVME_SC_FEATURE_NOT_CHANGEABLE;
	status->dnr = 1;
	return SPDK_NVMF_REQUEST_EXEC_STATUS_COMPLETE;
}

void
vbdev_pac_nvmf_init(const struct spdk_bdev_module *module)
{
	g_module = module;
	if (spdk_nvmf_set_custom_admin_cmd_hdlr != NULL) {
		spdk_nvmf_set_custom_admin_cmd_hdlr(SPDK_NVME_OPC_IDENTIFY, identify);
		spdk_nvmf_set_custom_admin_cmd_hdlr(SPDK_NVME_OPC_SET_FEATURES, set_features);
	}
}

/*
 * The target's callback argument is its request. For an unmap, it is a structure that starts with
 * a pointer to the request. The bdev layer makes Copy and Compare out of reads and writes, whose
 * argument is their parent I/O: that starts with the bdev, where a request starts with its qpair.
 */
static const struct spdk_nvmf_request *
find_request(struct spdk_bdev_io *bdev_io)
{
	void *arg = spdk_bdev_io_get_cb_arg(bdev_io);

	while (spdk_unlikely(*(void **)arg == bdev_io->bdev)) {
		arg = spdk_bdev_io_get_cb_arg(arg);
	}
	return bdev_io->type == SPDK_BDEV_IO_TYPE_UNMAP ? *(void **)arg : arg;
}

static bool
asks_for_fua(const struct spdk_nvme_cmd *cmd, enum spdk_bdev_io_type type)
{
	if (spdk_likely(!(cmd->cdw12 & SPDK_NVME_IO_FLAGS_FORCE_UNIT_ACCESS))) {
		return false;
	}
	switch (cmd->opc) {
	case SPDK_NVME_OPC_READ:
	case SPDK_NVME_OPC_COMPARE:
		return true;
	case SPDK_NVME_OPC_WRITE:
	case SPDK_NVME_OPC_WRITE_ZEROES:
	case SPDK_NVME_OPC_COPY:
		/* The read that starts a Copy or a Compare-and-Write needs no seal of its own. */
		return type != SPDK_BDEV_IO_TYPE_READ;
	default:
		return false;
	}
}

static bool
arrived_locally(struct spdk_nvmf_qpair *qpair)
{
	struct spdk_nvme_transport_id trid;

	return spdk_nvmf_qpair_get_local_trid(qpair, &trid) == 0 && is_local(&trid);
}

/*
 * Classifies the connection, for a host that identify() has not seen or whose listener is gone.
 *
 * The answer costs a system call, so it is cached. A bdev is not told when a connection ends, and a
 * new connection may reuse the qpair's memory. The new one has another controller id unless the ids
 * have wrapped around, and to cover that case an answer expires after a millisecond.
 */
static bool
is_remote(struct vbdev_pac_nvmf_connections *known, struct spdk_nvmf_qpair *qpair, uint64_t tsc)
{
	uint16_t id = spdk_nvmf_ctrlr_get_id(qpair->ctrlr);
	/* The factor keeps the queues of neighbouring controllers apart. */
	struct vbdev_pac_nvmf_connection *slot =
		&known->slots[(id * 9u + qpair->qid) % VBDEV_PAC_NVMF_CONNECTIONS];

	if (spdk_unlikely(slot->qpair != qpair || slot->controller_id != id ||
			  tsc >= slot->expiry_tsc)) {
		*slot = (struct vbdev_pac_nvmf_connection){
			.qpair = qpair,
			.expiry_tsc = tsc + spdk_get_ticks_hz() / SPDK_SEC_TO_MSEC,
			.controller_id = id,
			.remote = !arrived_locally(qpair),
		};
	}
	return slot->remote;
}

struct vbdev_pac_nvmf_command
vbdev_pac_nvmf_get_command(struct vbdev_pac_nvmf_connections *known, struct spdk_bdev_io *bdev_io)
{
	const struct spdk_nvmf_request *req = find_request(bdev_io);

	return (struct vbdev_pac_nvmf_command){
		.fua = asks_for_fua(&req->cmd->nvme_cmd, bdev_io->type),
		.remote = __atomic_load_n(networked_flag(bdev_io->bdev), __ATOMIC_RELAXED) ||
			  is_remote(known, req->qpair, spdk_bdev_io_get_submit_tsc(bdev_io)),
	};
}
