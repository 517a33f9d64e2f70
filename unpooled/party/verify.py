from unpooled.party.audit.verify import verify as verify
