#include "../../../rdma/testdata/clients/common.h"
