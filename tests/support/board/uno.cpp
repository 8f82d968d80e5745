// The Uno's binary, run instruction by instruction in simavr.
#include <stdio.h>
#include <stdlib.h>

#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_io.h>

#include "wires.h"

const int MEGAHERTZ = 16, DDRB = 0x24, SPCR = 0x4C, SPSR = 0x4D, SPDR = 0x4E, UCSR0A = 0xC0, UBRR0L = 0xC4, SPIF = 0x80;
static avr_t *avr;
static uint64_t bootedAt;
static uint8_t shiftedIn;

static uint64_t now() { return bootedAt + avr->cycle / MEGAHERTZ; }
static avr_irq_t *uart(int which) { return avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), which); }
static bool rightBaud() { return (avr->data[UBRR0L] + 1) * (avr->data[UCSR0A] & 2 ? 8 : 16) * 10 == BYTE_US * MEGAHERTZ; }

// simavr's own SPI takes 100 us a byte at any clock, and heeds no mode. This one takes its place.
static avr_cycle_count_t spiDone(avr_t *, avr_cycle_count_t, void *) { return avr->data[SPSR] |= SPIF, 0; }
static uint8_t spiRead(avr_t *, avr_io_addr_t, void *) { return avr->data[SPSR] &= ~SPIF, shiftedIn; }
static void spiWrite(avr_t *, avr_io_addr_t, uint8_t out, void *) {
  const int dividers[] = {4, 16, 64, 128}, divider = dividers[avr->data[SPCR] & 3] >> (avr->data[SPSR] & 1);
  const bool masterInMode2 = (avr->data[SPCR] & 0x7C) == 0x58, pinsDriven = (avr->data[DDRB] & 0x2C) == 0x2C;
  shiftedIn = wires.shift(out, masterInMode2 && pinsDriven && divider >= MEGAHERTZ);
  avr_cycle_timer_register(avr, 8 * divider, spiDone, nullptr);
}

static void onSelect(avr_irq_t *, uint32_t level, void *) { wires.select(now(), !level); }
static void onByte(avr_irq_t *, uint32_t value, void *) {
  if (rightBaud()) wires.queue(wires.toHost, now(), value);
}

void board_boot(uint64_t at, const char *image) {
  if (avr) avr_terminate(avr), free(avr);
  avr_init(avr = avr_make_mcu_by_name("atmega328p"));
  FILE *file = fopen(image, "rb");
  avr->codeend = fread(avr->flash, 1, avr->flashend + 1, file);
  fclose(file);
  avr->frequency = MEGAHERTZ * 1000000;
  board_supply(5000);
  bootedAt = at;
  wires.toBoard.clear(), wires.toHost.clear();
  uint32_t quiet = 0;
  avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &quiet);
  avr->io[AVR_DATA_TO_IO(SPDR)].r.c = spiRead;
  avr->io[AVR_DATA_TO_IO(SPDR)].w.c = spiWrite;
  avr_irq_register_notify(avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ('B'), PANEL_PIN - 8), onSelect, nullptr);
  avr_irq_register_notify(uart(UART_IRQ_OUTPUT), onByte, nullptr);
}

uint64_t board_run(uint64_t until, unsigned wanted) {
  while (now() < until && wires.toHost.size() < wanted) {
    for (; !wires.toBoard.empty() && wires.toBoard.front().at <= now(); wires.toBoard.pop_front())
      avr_raise_irq(uart(UART_IRQ_INPUT), wires.toBoard.front().value);
    for (int step = 0; step < 50; step++)
      if (avr_run(avr) == cpu_Crashed) abort();
  }
  return now();
}

void board_supply(unsigned millivolts) { avr->vcc = avr->avcc = millivolts; }
