/* peer_link.h: a peer as a remote link to one server. */
#pragma once

#include "common/shard/peer.h"

/* `tls` is a client's, or NULL for plain text. */
struct dialer peer_link_dialer(const struct tls_context *tls);
