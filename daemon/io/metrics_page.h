/* A serving node's figures in Prometheus's text format. */
#pragma once

#include <event2/buffer.h>

#include "io/host.h"

void metrics_page_write(const struct host *host, struct evbuffer *out);
