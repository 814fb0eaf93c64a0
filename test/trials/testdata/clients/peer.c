#include "../../../rdma/testdata/clients/peer.c"
