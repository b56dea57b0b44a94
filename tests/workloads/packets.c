// Keeps paced TCP connections to itself busy. It mostly sleeps, while the kernel sends and receives
// their packets in softirqs.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "workload.h"

#define CONNECTIONS 3

int main(void) {
    struct sockaddr_in address = {AF_INET, htons(9000), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), senders[CONNECTIONS], receivers[CONNECTIONS];
    CHECK(bind(listener, (struct sockaddr *)&address, sizeof address) == 0);
    CHECK(listen(listener, 1) == 0);
    for (int number = 0; number < CONNECTIONS; number++) {
        // The rates differ, so that the packets keep in step with no timer.
        int sender = socket(AF_INET, SOCK_STREAM, 0), rate = 170003 + 9001 * number;
        CHECK(setsockopt(sender, IPPROTO_TCP, TCP_MAXSEG, &(int){100}, sizeof(int)) == 0);
        CHECK(setsockopt(sender, SOL_SOCKET, SO_MAX_PACING_RATE, &rate, sizeof rate) == 0);
        CHECK(connect(sender, (struct sockaddr *)&address, sizeof address) == 0);
        senders[number] = sender;
        receivers[number] = accept(listener, NULL, NULL);
    }
    static char bytes[1 << 16];
    for (;; usleep(50000)) {
        for (int number = 0; number < CONNECTIONS; number++) {
            send(senders[number], bytes, sizeof bytes, MSG_DONTWAIT);
            recv(receivers[number], bytes, sizeof bytes, MSG_DONTWAIT);
        }
    }
}
