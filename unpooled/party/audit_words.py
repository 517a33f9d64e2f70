from unpooled.party.audit.words import settings as settings
